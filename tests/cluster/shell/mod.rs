//! The file commands print what `hadoop fs` prints, and exit as it does.

mod local_files;
mod removing;
mod waiting;

use tests::Cluster;

/// Runs each `$ command` of `transcript` in turn, and compares all that it prints with the lines after it.
/// A status other than 0 shows as a last line such as `[1]`.
#[track_caller]
pub fn replay(cluster: &Cluster, transcript: &str) {
    for step in transcript.split("\n$ ").skip(1) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let printed = cluster.shell(&format!("export TZ=UTC; {{ {command}; }} 2>&1 || echo \"[$?]\"")).ok();
        assert_eq!(printed.trim_end(), expected.trim_end(), "$ {command}");
    }
}

#[test]
fn listings_have_hadoops_columns() {
    replay(
        &Cluster::start(&[]),
        r"
$ head -c 1536 /dev/zero | dfs -put - /d/big; echo hi | dfs -D dfs.replication=2 -put - /d/sub/small
$ dfs -touchz /d/.none; dfs -chown -R ann:staff /d; dfs -chown robert /d/sub/small; dfs -chmod 1777 /d/sub
$ dfs -touch -t 20240113:140000 /d/big /d/.none /d/sub/small; dfs -touch -m -t 20240114:090000 /d/sub
$ dfs -ls /d
Found 3 items
-rw-r--r--   3 ann staff          0 2024-01-13 14:00 /d/.none
-rw-r--r--   3 ann staff       1536 2024-01-13 14:00 /d/big
drwxrwxrwt   - ann staff          0 2024-01-14 09:00 /d/sub
$ dfs -lsr -h hdfs:///d/ | tail -n 3
lsr: DEPRECATED: Please use 'ls -R' instead.
-rw-r--r--   3 ann staff      1.5 K 2024-01-13 14:00 hdfs:///d/big
drwxrwxrwt   - ann staff          0 2024-01-14 09:00 hdfs:///d/sub
-rw-r--r--   2 robert staff          3 2024-01-13 14:00 hdfs:///d/sub/small
$ dfs ls -CS /d | head -n 1; dfs ls -Ct /d | head -n 1; dfs ls -Cd ../../d
/d/big
/d/sub
../../d
$ dfs ls -C '/d/{b?g,*/s[l-n]all,gone}' '/d/*.txt'
ls: `/d/*.txt': No such file or directory
/d/big
/d/sub/small
[1]
$ dfs du /d
0     0     /d/.none
1536  4608  /d/big
3     6     /d/sub
$ dfs -count -q /d
        none             inf            none             inf            2            3               1539 /d
$ dfs stat '%n %b %F %a %A %u:%g %r %y' /d/big
big 1536 regular file 644 rw-r--r-- ann:staff 3 2024-01-13 14:00:00
$ dfs find /d -iname 'S*'
/d/sub
/d/sub/small
$ dfs test -d /d && dfs test -s /d/big && dfs test -z /d/.none && dfs test -w /d && dfs test -e /gone
[1]
",
    );
}

#[test]
fn changes_have_hadoops_messages() {
    replay(
        &Cluster::start(&[]),
        r"
$ dfs mkdir -p /a/b; printf one | dfs put - /a/1; printf two | dfs put - /a/2
$ dfs mkdir /a /a/1 /c
mkdir: `/a': File exists
mkdir: `/a/1': Is not a directory
[1]
$ dfs mv /a/1 /a/2
mv: `/a/2': File exists
[1]
$ dfs cp /a /c; dfs cp /a/1 /c/a/2
cp: `/c/a/2': File exists
[1]
$ dfs cp -f /a/1 /c/a/2; dfs cat '/c/a/?'
oneonecat: `/c/a/b': Is a directory
[1]
$ dfs cp /a /a/b
cp: `/a' to `/a/b/a': is a subdirectory of itself
[1]
$ dfs mkdir /gone/d || dfs touchz /gone/f || dfs mv /a/1 /gone/1
mkdir: `hdfs:///gone': No such file or directory
touchz: `/gone/f': No such file or directory: `hdfs:///gone/f'
mv: `/gone/1': No such file or directory: `hdfs:///gone/1'
[1]
$ dfs snapshot /a /snapshots/monday; dfs concat /a/1 /a/2; dfs truncate 4 /a/1; dfs cat /a/1 '/snapshots/monday/[12]'
Truncated /a/1 to length: 4
onetonetwo
$ dfs rm /snapshots/monday/1
rm: `/snapshots/monday/1': Is in a read-only snapshot
[1]
$ dfs setrep -w 2 /a
Replication 2 set: /a/1
Waiting for /a/1 ... done
$ dfs rm /a /gone
rm: `/gone': No such file or directory
rm: `/a': Is a directory
[1]
$ dfs rmdir /a
rmdir: `/a': Directory is not empty
[1]
$ dfs rm -rf /a /gone; dfs rm -r -skipTrash /c; dfs trash list | grep -o '/.*'
Deleted /a
Deleted /c
/c/a/2
/a
$ dfs trash restore /a; dfs cat /a/1
onet
$ dfs -rmr /a; dfs trash empty; dfs trash list --json
rmr: DEPRECATED: Please use '-rm -r' instead.
Deleted /a
[]
$ seq 1000 | gzip | dfs put - /numbers; dfs text /numbers | tail -n 1
1000
$ seq 1000 | dfs put -f - /numbers; dfs head /numbers | wc -c; dfs tail /numbers | tail -n 1
1024
1000
$ printf 'k\tv\n' | dfs put - /in; dfs job stream -input /in -output /seq -mapper cat -outputformat SequenceFileOutputFormat 2>/dev/null
$ dfs cat /seq/part-00000 | head -c 3; dfs text /seq/part-00000 | tr '\t' =
SEQk=v
$ echo '<configuration><property><name>dfs.replication</name><value>1</value></property></configuration>' > site.xml
$ dfs -conf site.xml -put site.xml /site.xml; dfs stat %r /site.xml
1
$ dfs ls hdfs://elsewhere:8020/
ls: invalid path `hdfs://elsewhere:8020/': this cluster does not go by the name elsewhere:8020; write hdfs:///PATH
[1]
$ dfs -mkdir -x /a
-mkdir: Illegal option -x (usage: -mkdir [-p] PATH...)
[255]
",
    );
}

#[test]
fn a_glob_finds_all_its_matches_whatever_lies_beside_them() {
    replay(
        &Cluster::start(&["--nodes", "1"]),
        r"
$ dfs mkdir -p /g/x/y; dfs touchz /g/{.a,..a,a,aa,ab,ab1,abé,ac,b,é,éa,x/y/z,x/w}
$ dfs ls -C '/g/ab*' '/g/é*' '/g/..*' '/g/.a*' '/g/b/*' | xargs
ls: `/g/b/*': No such file or directory
/g/ab /g/ab1 /g/abé /g/é /g/éa /g/..a /g/.a
[1]
$ dfs ls -C '/g/a{b?,c}' '/g/{b,none,x}/{w,v}' '/g/{x/y/?,b}' | xargs
/g/ab1 /g/abé /g/ac /g/x/w /g/b /g/x/y/z
$ echo open | dfs put - /p/a.txt; echo closed | dfs put - /p/a.key; dfs chmod 600 /p/a.key
$ DFS_TOKEN=$(dfs admin user add ann) dfs cat '/p/*.txt'
open
$ DFS_TOKEN=$(dfs admin user add ann) dfs cat '/p/*.key'
cat: `/p/a.key': Permission denied
[1]
",
    );
}

#[test]
fn with_no_cluster_the_error_says_how_to_get_one() {
    let error = Cluster::none().fails(&["ls", "/"]);
    assert!(error.contains("dfs up") && error.lines().count() == 1, "{error}");
}
