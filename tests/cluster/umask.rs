//! `fs.permissions.umask-mode`, wherever it is set and whatever makes the files.

use tests::Cluster;

/// The distinct modes of `paths` and of everything below them.
fn modes(cluster: &Cluster, paths: &str) -> String {
    let script =
        format!("(dfs ls -d {paths}; dfs ls -R {paths}) | grep -o '^[-d][-rwx]*' | LC_ALL=C sort -u | xargs");
    cluster.shell(&script).ok().trim().to_owned()
}

fn conf(umask: &str) -> String {
    format!("<configuration><property name='fs.permissions.umask-mode' value='{umask}'/></configuration>")
}

#[test]
fn the_shell_and_sync_honour_it() {
    let cluster = Cluster::start(&["--nodes", "1", "--chunk-size", "64K"]);
    let script = "mkdir -p tree/sub; echo a > tree/sub/small; head -c 300000 /dev/zero > tree/large; dfs put tree /open
        u='-D fs.permissions.umask-mode=u=rwx,g=rx,o='
        dfs $u mkdir -p /u/a/b; dfs $u touchz /u/empty; dfs $u put tree /u/put/tree; dfs $u put tree/large /u/large
        echo a | dfs $u put - /u/piped; dfs $u cp /open /u/copy
        echo a | dfs $u append - /u/appended; echo a | dfs $u append --records - /u/records
        umask 022; dfs $u get /open got; dfs sync $u tree hdfs:///synced/tree";
    cluster.shell(script).ok();
    assert_eq!(modes(&cluster, "/u"), "-rw-r----- drwxr-x---");
    assert_eq!(cluster.shell("stat -c %a got got/large").ok(), "750\n640\n");
    assert!(cluster.ok(&["ls", "-d", "/synced"]).contains("drwxr-x---"));
    assert!(cluster.fails(&["-D", "fs.permissions.umask-mode=22", "mkdir", "/no"]).contains("umask-mode=22"));
}

#[test]
fn the_nearest_setting_wins() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    for (file, umask) in [
        ("home/etc/hadoop/core-site.xml", "001"),
        ("site/core-site.xml", "777"),
        ("site/hdfs-site.xml", "002"),
        ("other/core-site.xml", "003"),
        ("own.xml", "004"),
    ] {
        cluster.file(file, conf(umask));
    }
    let script = "export HADOOP_HOME=home HADOOP_CONF_DIR=; dfs mkdir /1
        export HADOOP_CONF_DIR=site; dfs mkdir /2
        dfs hadoop --config other fs -mkdir /3
        dfs hadoop --config other fs -conf own.xml -mkdir /4
        dfs -D fs.permissions.umask-mode=005 -conf own.xml mkdir /5
        dfs stat %a /1 /2 /3 /4 /5 | xargs";
    assert_eq!(cluster.shell(script).ok(), "776 775 774 773 772\n");
}

#[test]
fn a_jobs_output_has_it() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    cluster.file("in", "a\n");
    cluster.file("site/core-site.xml", conf("077"));
    cluster.file("map.sh", "dfs put - $mapreduce_task_output_dir/side/$mapreduce_task_partition");
    let script = "export HADOOP_CONF_DIR=site
        dfs job stream -input /in -output /u/new/streamed -file map.sh -mapper map.sh
        for run in first reused; do dfs job run grep --pattern a --input /in --output /u/$run --incremental; done
        dfs job run wordcount --input /in --output /wide -D fs.permissions.umask-mode=002
        umask 022; dfs job run wordcount --local --input in --output out --reducers 1";
    cluster.shell(script).ok();
    assert_eq!(modes(&cluster, "/u"), "-rw------- drwx------");
    assert_eq!(modes(&cluster, "/wide"), "-rw-rw-r-- drwxrwxr-x");
    assert_eq!(cluster.shell("stat -c %a out out/part-00000").ok(), "700\n600\n");
}
