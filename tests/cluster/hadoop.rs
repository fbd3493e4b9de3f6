//! Scripts written for Hadoop, run through `dfs hadoop-home`.

use tests::Cluster;

const NIGHTLY: &str = r#"#!/bin/sh
set -e
inputs=$(hadoop fs -ls /logs | awk '/^-/ && $5 > 0 { printf "-input %s ", $8 }')
hadoop fs -rmr out || true
hadoop jar /usr/lib/hadoop-mapreduce/hadoop-streaming-2.6.0-cdh5.jar -conf job.xml \
    $inputs -output out -mapper 'cut -d " " -f 1' -reducer 'uniq -c'
hadoop fs -cat 'out/part*' | wc -l
hdfs dfs -ls -C out
"#;

const JOB_XML: &str = r#"<?xml version="1.0"?>
<configuration><property><name>mapred.reduce.tasks</name><value>2</value></property></configuration>
"#;

#[test]
fn a_cron_script_runs_unchanged_night_after_night() {
    let cluster = Cluster::start(&[]);
    cluster.ok(&["hadoop-home", "it's hadoop"]);
    cluster.file("nightly", NIGHTLY);
    cluster.file("job.xml", JOB_XML);
    // cron gives it next to no environment.
    let night = || cluster.shell(r#"env -i PATH="$PWD/it's hadoop/bin:/usr/bin:/bin" sh nightly"#).ok();
    let parts = "out/_SUCCESS\nout/part-00000\nout/part-00001\n";

    cluster.put("/logs/monday", "ann /\nbob /a\nann /b\n");
    assert_eq!(night(), format!("2\n{parts}"));
    cluster.put("/logs/tuesday", "cy /\nbob /\n");
    assert_eq!(night(), format!("Deleted out\n3\n{parts}"));
}

#[test]
fn what_cannot_be_stood_in_for_is_refused() {
    let cluster = Cluster::none();
    cluster.ok(&["hadoop-home", "h"]);
    cluster.ok(&["hadoop-home", "h"]);
    assert!(
        cluster
            .shell("h/bin/hadoop version; ls h/share/*/*/*/hadoop*streaming*.jar")
            .ok()
            .starts_with("Hadoop 3.")
    );
    assert!(
        cluster.shell("h/bin/hadoop jar wordcount.jar WordCount in out").failed().contains("docs/porting.md")
    );
    assert!(cluster.shell("h/bin/hdfs dfsadmin -report").failed().contains("hdfs dfsadmin"));
    assert_eq!(cluster.shell("h/bin/hadoop fs -nonsense").code, Some(255));

    let real = cluster.file("real/bin/hdfs", "#!/bin/sh\nexec java\n");
    assert!(cluster.fails(&["hadoop-home", "real"]).contains(&real));
    assert!(!cluster.dir().join("real/bin/hadoop").exists());
}
