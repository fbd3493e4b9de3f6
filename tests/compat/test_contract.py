"""Hadoop's own FileSystem contract suites, through its WebHDFS client. The skips are in contract/pom.xml."""

import subprocess
from pathlib import Path
from xml.etree import ElementTree

POM = Path(__file__).parent / "contract/pom.xml"
# Fewer than this means that suites were not found or were skipped wholesale.
LEAST_PASSED = 168


def test_contract_suites(quern, java_env, tmp_path):
    settings = [f"-Dwebhdfs=webhdfs://{quern.address}/", f"-Dscratch={tmp_path}"]
    subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *settings, "test"], env=java_env, check=True)
    cases = [
        case for path in tmp_path.glob("surefire-reports/*.xml") for case in ElementTree.parse(path).iter("testcase")
    ]
    skipped = {case.get("name"): skip.get("message") for case in cases if (skip := case.find("skipped")) is not None}
    print(f"{len(cases) - len(skipped)} passed; skipped by the suites themselves: {skipped}")
    assert len(cases) - len(skipped) >= LEAST_PASSED
