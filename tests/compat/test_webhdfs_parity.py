"""The same WebHDFS requests, in order, on a real HDFS and on Quern: status, exception and fields must agree."""

import pytest
import requests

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
""".strip().splitlines()
# Fields that differ between any two clusters, or describe features that Quern lacks.
IGNORED = {"accessTime", "modificationTime", "fileId", "group", "ecPolicy"} | {
    f"snapshot{field}" for field in ("Length", "FileCount", "DirectoryCount", "SpaceConsumed")
}


def outcome(server, request):
    method, target = request.split()
    url = f"{server.url}/webhdfs/v1/parity{target}&{server.credential}"
    response = requests.request(method, url, allow_redirects=False)
    if response.status_code == 307:
        response = requests.request(method, response.headers["Location"], data=b"0123456789" * (method != "GET"))
    if not response.content.startswith(b"{"):
        return response.status_code, response.content
    answer = response.json(object_hook=lambda fields: {key: fields[key] for key in fields.keys() - IGNORED})
    return response.status_code, answer["RemoteException"]["exception"] if "RemoteException" in answer else answer


@pytest.fixture(scope="module")
def outcomes(hdfs, quern):
    return [(outcome(hdfs, request), outcome(quern, request)) for request in REQUESTS]


@pytest.mark.parametrize("number", range(len(REQUESTS)), ids=REQUESTS)
def test_same_answer(outcomes, number):
    theirs, ours = outcomes[number]
    assert ours == theirs
