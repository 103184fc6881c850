"""Many workers, one table: who does which shard, and how a stopped run goes on."""
