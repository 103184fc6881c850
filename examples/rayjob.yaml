# A cluster for one job, under KubeRay. This has never been run.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: wordtable-news}
spec:
  entrypoint: wordtable corpus.path=s3://corpora/news output.dir=s3://tables/news ray.address=auto
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: registry.example.org/wordtable
              envFrom: [{secretRef: {name: s3-credentials}}]
              resources: {limits: {cpu: 4, memory: 16Gi}}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 1
        minReplicas: 1
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: registry.example.org/wordtable
                envFrom: [{secretRef: {name: s3-credentials}}]
                resources: {limits: {cpu: 16, memory: 32Gi, nvidia.com/gpu: 1}}
