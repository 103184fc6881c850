import fsspec
import pytest

from tests.tokenizer_tools.workshop import REVIEWS, contents
from wordtable.errors import WordtableError

TRAIN = ("stage=train_tokenizer", f"corpus.path={REVIEWS}")


@pytest.mark.parametrize("name", ["audit", "train_tokenizer", "convert_tokenizer", "adapt_model"])
def test_no_stage_overwrites_a_folder_unasked(shop, tiny, name):
    (shop.folder / "notes.txt").write_text("mine")
    keys = [f"corpus.path={REVIEWS}", f"output.dir={shop.folder}"]
    keys += [f"model.name={tiny}"] if name == "adapt_model" else []
    keys += [f"tokenizer.path={tiny}"] if name != "train_tokenizer" else []
    with pytest.raises(WordtableError, match=r"exists and is not empty\.\n.*output\.overwrite=true"):
        shop.run(f"stage={name}", *keys)
    assert contents(shop.folder) == {"notes.txt": b"mine"}


def test_overwriting_replaces_only_what_wordtable_wrote(shop):
    folder = shop.train("bpe")
    (folder / "notes.txt").write_text("mine")
    shop.run(*TRAIN, f"output.dir={folder}", "output.overwrite=true")
    assert contents(folder) == contents(shop.train("wordpiece")) | {"notes.txt": b"mine"}


def test_a_users_own_file_is_never_replaced(shop):
    (shop.folder / "vocab.txt").write_text("mine")
    with pytest.raises(WordtableError, match=r"has a vocab\.txt that wordtable did not write"):
        shop.run(*TRAIN, f"output.dir={shop.folder}", "output.overwrite=true")
    assert contents(shop.folder) == {"vocab.txt": b"mine"}


def test_a_failed_run_leaves_the_old_folder(shop):
    folder = shop.train()
    before = contents(folder)
    with pytest.raises(WordtableError, match="cannot be one piece"):
        shop.train("wordpiece", f"output.dir={folder}", "output.overwrite=true", keep_whole=["a[SEP]b"])
    assert contents(folder) == before


def test_other_things_in_the_way(shop):
    folder = shop.train()
    with pytest.raises(WordtableError, match="holds a tokenizer, not an audit"):
        shop.audit(folder, ["a"], f"output.dir={folder}", "output.overwrite=true")
    with pytest.raises(WordtableError, match=r"is a file\. Name a folder"):
        shop.run(*TRAIN, f"output.dir={folder}/vocab.txt")
    with pytest.raises(WordtableError, match=r"output\.dir"):
        shop.run(*TRAIN)


def test_a_url_gets_the_same_files(shop):
    url = f"memory://{shop.folder.name}"
    shop.run(*TRAIN, f"output.dir={url}")
    assert dict(fsspec.get_mapper(url)) == contents(shop.train())


def test_a_credential_in_the_address_is_not_shown():
    from wordtable.settings.schema import OutputSettings
    from wordtable.storage.output_folder import OutputFolder

    assert "made-up" not in OutputFolder(OutputSettings(dir="memory://key:made-up@bucket/out"), "tokenizer").url
