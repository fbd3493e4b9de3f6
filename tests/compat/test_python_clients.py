"""fsspec, pandas, pyarrow, HdfsCLI, smart_open and curl, each given the token as docs/webhdfs.md says."""

import random
import subprocess

import fsspec
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import smart_open
from hdfs import Client, HdfsError
from requests import Session

# fsspec appends every 4 MiB, so this takes it three requests.
LARGE = random.Random(1).randbytes(9 << 20)
TABLE = pandas.DataFrame({"day": [1, 2] * 500, "city": ["Oslo", "São Paulo, SP"] * 500, "rain": range(1000)})


@pytest.fixture
def fs(quern):
    host, port = quern.address.split(":")
    return fsspec.filesystem("webhdfs", host=host, port=int(port), token=quern.token)


def test_fsspec(quern, fs):
    with fs.open("/fsspec/a b+c", "wb") as file:
        for start in range(0, len(LARGE), 1 << 20):
            file.write(LARGE[start : start + (1 << 20)])
    assert quern.dfs("cat", "/fsspec/a b+c") == LARGE
    with fs.open("/fsspec/a b+c") as file:
        file.seek(5_000_000)
        assert file.read(10) == LARGE[5_000_000:5_000_010]
    fs.mv("/fsspec/a b+c", "/fsspec/b")
    fs.chmod("/fsspec/b", "600")
    assert [(entry["name"], entry["size"], entry["permission"]) for entry in fs.ls("/fsspec", detail=True)] == [
        ("/fsspec/b", len(LARGE), "600")
    ]
    fs.rm("/fsspec", recursive=True)
    with pytest.raises(FileNotFoundError):
        fs.info("/fsspec/b")


def test_pandas(quern):
    url, options = f"webhdfs://{quern.address}/pandas/table", {"token": quern.token}
    TABLE.to_csv(f"{url}.csv", index=False, storage_options=options)
    TABLE.to_parquet(f"{url}.parquet", storage_options=options)
    pandas.testing.assert_frame_equal(pandas.read_csv(f"{url}.csv", storage_options=options), TABLE)
    pandas.testing.assert_frame_equal(pandas.read_parquet(f"{url}.parquet", storage_options=options), TABLE)


def test_pyarrow_partitioned_dataset(fs):
    pyarrow.parquet.write_to_dataset(pyarrow.table(TABLE), "/pyarrow", partition_cols=["day"], filesystem=fs)
    second_day = pyarrow.parquet.read_table("/pyarrow", filesystem=fs, filters=[("day", "=", 2)])
    assert second_day["rain"].to_pylist() == list(range(1, 1000, 2))


def test_hdfscli(quern, tmp_path):
    session = Session()
    session.headers["Authorization"] = f"Bearer {quern.token}"
    client = Client(quern.url, session=session)
    (tmp_path / "up/inner").mkdir(parents=True)
    (tmp_path / "up/inner/large").write_bytes(LARGE)
    client.upload("/hdfscli", str(tmp_path / "up"))
    client.write("/hdfscli/note", iter([b"one ", b"two "]))
    client.write("/hdfscli/note", b"three", append=True)
    client.rename("/hdfscli/note", "/hdfscli/inner")
    client.download("/hdfscli", str(tmp_path / "down"))
    assert (tmp_path / "down/inner/large").read_bytes() == LARGE
    assert (tmp_path / "down/inner/note").read_bytes() == b"one two three"
    with pytest.raises(HdfsError, match="already exists"):
        client.write("/hdfscli/inner/note", b"again")
    assert client.delete("/hdfscli", recursive=True)
    assert client.status("/hdfscli", strict=False) is None


def test_smart_open(quern):
    url = f"webhdfs://{quern.address}/smart_open/lines?{quern.credential}"
    lines = [f"line {number}\n" for number in range(50_000)]
    with smart_open.open(url, "w", transport_params={"min_part_size": 100_000}) as file:
        file.writelines(lines)
    with smart_open.open(url) as file:
        assert list(file) == lines


@pytest.mark.parametrize("size", [10, len(LARGE)])
def test_curl(quern, tmp_path, size):
    url = f"{quern.url}/webhdfs/v1/curl/{size}"
    curl = ["curl", "--silent", "--fail", "--location", "--oauth2-bearer", quern.token]
    (tmp_path / "file").write_bytes(LARGE[:size])
    subprocess.run([*curl, "--upload-file", tmp_path / "file", f"{url}?op=CREATE"], check=True)
    assert subprocess.check_output([*curl, f"{url}?op=OPEN"]) == LARGE[:size]
