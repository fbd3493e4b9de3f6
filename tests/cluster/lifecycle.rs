//! `dfs up`, `down` and `status`.

use tests::Cluster;

#[test]
fn a_bad_flag_is_one_line_and_starts_nothing() {
    let cluster = Cluster::none();
    for flags in [["--nodes", "0"], ["--chunk-size", "1K"], ["--chunk-size", "big"], ["--nodez", "3"]] {
        let error = cluster.fails(&[&["up"], &flags[..]].concat());
        assert!(error.contains(flags[0]) && error.lines().count() == 1, "{error}");
    }
    assert!(!cluster.home().exists());
    assert!(cluster.fails(&["status"]).contains("dfs up"));
}
