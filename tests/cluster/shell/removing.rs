//! What `rm` refuses, or asks about first.

use tests::Cluster;

#[test]
fn a_slip_in_a_path_does_not_remove_the_directory_above() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/keep/x/file", "kept");
    for operand in
        ["/keep/x/..", "/keep/missing/../", "/keep/*/..", "/keep/.", "/keep/{,y}", "/keep/x/{..,y}"]
    {
        cluster.fails(&["rm", "-r", "-skipTrash", operand]);
    }
    assert_eq!(cluster.cat("/keep/x/file"), b"kept");
}

#[test]
fn safely_asks_before_many_files_go_for_good() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.shell("dfs mkdir /many /few; dfs touchz /many/{0..100} /few/{1..100}").ok();
    let rm = |path, answer| cluster.feed(&["rm", "-r", "-skipTrash", "-safely", path], answer);
    assert!(rm("/many", "").failed().contains("Proceed deleting 101 files?"));
    rm("/many", "n\n").failed();
    assert_eq!(rm("/many", "y\n").ok(), "Deleted /many\n");
    assert_eq!(rm("/few", "").ok(), "Deleted /few\n");
}
