"""The same WebHDFS requests, in order, on a real HDFS and on Quern: status, exception and fields must agree."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

REQUESTS = """
PUT /d?op=MKDIRS
PUT /d?op=MKDIRS
PUT /d/a?op=CREATE
PUT /d/b?op=CREATE&permission=600&replication=2
PUT /d/deep/er/c?op=CREATE
PUT /d/a?op=CREATE
PUT /d/a?op=CREATE&overwrite=TRUE
PUT /d?op=CREATE&overwrite=true
PUT /d/a/below?op=CREATE
PUT /none/a?op=CREATE&createparent=false
PUT /d/a?op=MKDIRS
PUT /d/a/below?op=MKDIRS
POST /d/a?op=APPEND
POST /none?op=APPEND
GET /d/a?op=OPEN
GET /d/a?op=open&offset=3&length=5
GET /d/a?op=OPEN&offset=15&length=500
GET /d/a?op=OPEN&offset=20
GET /d/a?op=OPEN&offset=-1
GET /d?op=OPEN
GET /none?op=OPEN
GET /d/a?op=GETFILESTATUS
GET /d/deep?op=GETFILESTATUS
GET /d/a/below?op=GETFILESTATUS
GET /none?op=GETFILESTATUS
GET /d?op=LISTSTATUS
GET /d/b?op=LISTSTATUS
GET /none?op=LISTSTATUS
GET /d?op=LISTSTATUS_BATCH&startAfter=a
GET /none?op=LISTSTATUS_BATCH
GET /d?op=GETCONTENTSUMMARY
GET /none?op=GETCONTENTSUMMARY
GET /d?op=GETQUOTAUSAGE
GET /d/a?op=GETFILECHECKSUM
GET /d?op=GETFILECHECKSUM
GET /d/a?op=GETACLSTATUS
GET /d/a?op=CHECKACCESS&fsaction=rw-
GET /d/a?op=CHECKACCESS&fsaction=read
GET /none?op=CHECKACCESS&fsaction=r--
GET /?op=GETHOMEDIRECTORY
GET /?op=GETTRASHROOT
GET /?op=NONSENSE
PUT /d?op=GETFILESTATUS
PUT /d/a?op=SETPERMISSION&permission=1750
PUT /d/a?op=SETPERMISSION&permission=9
PUT /none?op=SETPERMISSION&permission=750
PUT /d/a?op=SETOWNER&owner=ann
PUT /d/a?op=SETOWNER
PUT /d/a?op=SETTIMES&modificationtime=1000
PUT /d/a?op=SETREPLICATION&replication=1
PUT /d/a?op=SETREPLICATION&replication=0
PUT /d?op=SETREPLICATION&replication=1
PUT /none?op=SETREPLICATION&replication=1
GET /d/a?op=GETFILESTATUS
PUT /none?op=RENAME&destination=/parity/x
PUT /d/a?op=RENAME&destination=/parity/d/a
PUT /d/a?op=RENAME&destination=/parity/d/b
PUT /d/a?op=RENAME&destination=/parity/none/b
PUT /d/a?op=RENAME&destination=/parity/d/b/below
PUT /d?op=RENAME&destination=/parity/d
PUT /d?op=RENAME&destination=/parity/d/deep
PUT /d/a?op=RENAME&destination=/parity/d/deep
PUT /d/deep/a?op=RENAME&destination=/parity/d/b&renameoptions=NONE
PUT /none?op=RENAME&destination=/parity/x&renameoptions=OVERWRITE
PUT /d/a?op=RENAME
PUT /d/e?op=CREATE
POST /d/b?op=CONCAT&sources=/parity/d/e
POST /d/b?op=CONCAT&sources=/parity/d/e
GET /d/b?op=OPEN
POST /d/b?op=TRUNCATE&newlength=10
POST /none?op=TRUNCATE&newlength=0
DELETE /d?op=DELETE
DELETE /d/b?op=DELETE
DELETE /d/b?op=DELETE
DELETE /d?op=DELETE&recursive=true
GET /?op=LISTSTATUS
PUT /private/a/b?op=MKDIRS&permission=700
PUT /odd/a/b?op=MKDIRS&permission=450
PUT /open/a?op=MKDIRS&permission=1777
PUT /team?op=MKDIRS&permission=770
PUT /team/a/b/file?op=CREATE&permission=640
PUT /team/c/d?op=MKDIRS
PUT /open/a/b/file?op=CREATE
GET /?op=LISTSTATUS
GET /private?op=LISTSTATUS
GET /odd/a?op=LISTSTATUS
GET /open/a?op=LISTSTATUS
GET /team?op=LISTSTATUS
GET /team/a?op=LISTSTATUS
GET /team/a/b?op=LISTSTATUS
PUT /keep/x/file?op=CREATE
PUT /keep/x/other?op=CREATE
""".strip().splitlines()
# Every operation, on paths that a shell would take for /keep, /keep/x or /keep/x/file.
OPERATIONS = """
GET OPEN
GET GETFILESTATUS
GET LISTSTATUS
GET LISTSTATUS_BATCH
GET GETCONTENTSUMMARY
GET GETQUOTAUSAGE
GET GETFILECHECKSUM
GET GETACLSTATUS
GET GETFILEBLOCKLOCATIONS
GET GET_BLOCK_LOCATIONS
GET CHECKACCESS&fsaction=r--
GET GETHOMEDIRECTORY
PUT CREATE&overwrite=true
PUT MKDIRS
PUT RENAME&destination=/parity/moved
PUT RENAME&destination=/parity/moved&renameoptions=OVERWRITE
PUT SETREPLICATION&replication=1
PUT SETPERMISSION&permission=777
PUT SETOWNER&owner=ann
PUT SETTIMES&modificationtime=1
POST APPEND
POST CONCAT&sources=/parity/keep/x/other
POST TRUNCATE&newlength=0
DELETE DELETE&recursive=true
""".strip().splitlines()
DOTTED = ["/keep/x/%2E%2E", "/keep/x/.", "/keep/x%2F..%2Fx/file", "/keep/x/../x/file"]
REQUESTS += [operation.replace(" ", f" {path}?op=") for path in DOTTED for operation in OPERATIONS]
REQUESTS += """
POST /keep/x/file?op=CONCAT&sources=/parity/keep/x/../x/other
POST /keep/x/file?op=CONCAT&sources=/parity/keep/x/%2E/other
PUT /keep/x/other?op=RENAME&destination=/../parity/keep/x/file&renameoptions=OVERWRITE
PUT /keep/x/other?op=RENAME&destination=/../parity/keep/moved
PUT /keep/x/other?op=RENAME&destination=/parity/keep/x/%2E%2E/./moved
GET /keep//x/file?op=GETFILESTATUS
GET /keep/x/?op=LISTSTATUS
GET /keep?op=LISTSTATUS
DELETE //keep?op=DELETE&recursive=true
DELETE /team//?op=DELETE&recursive=true
GET /?op=LISTSTATUS
""".strip().splitlines()
# Fields that differ between any two clusters, or describe features that Quern lacks.
IGNORED = {"accessTime", "modificationTime", "fileId", "group", "ecPolicy"} | {
    f"snapshot{field}" for field in ("Length", "FileCount", "DirectoryCount", "SpaceConsumed")
}


def send(method, url, body=None):
    """Sends the path as it is written. Most clients would resolve its dots first."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", body)
        response = connection.getresponse()
        return response.status, response.getheader("Location"), response.read()


def outcome(server, request):
    method, target = request.split()
    status, location, content = send(method, f"{server.url}/webhdfs/v1/parity{target}&{server.credential}")
    if status == 307:
        status, _, content = send(method, location, b"0123456789" * (method != "GET"))
    if not content.startswith(b"{"):
        return status, content
    answer = json.loads(content, object_hook=lambda fields: {key: fields[key] for key in fields.keys() - IGNORED})
    return status, answer["RemoteException"]["exception"] if "RemoteException" in answer else answer


@pytest.fixture(scope="module")
def outcomes(hdfs, quern):
    return [(outcome(hdfs, request), outcome(quern, request)) for request in REQUESTS]


@pytest.mark.parametrize("number", range(len(REQUESTS)), ids=REQUESTS)
def test_same_answer(outcomes, number):
    theirs, ours = outcomes[number]
    assert ours == theirs
