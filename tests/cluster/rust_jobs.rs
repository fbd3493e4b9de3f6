//! The jobs in `examples/jobs`, each a user's own binary.

use tests::{Cluster, Run, built};

fn example(name: &str) -> String {
    built(&format!("examples/{name}")).to_str().unwrap().to_owned()
}

/// Runs an example on local files, and returns its output.
fn local(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    cluster.ok(&[&["job", "run", &example(name), "--local", "--output", "-"], flags].concat())
}

#[test]
fn wordcount_runs_only_as_a_job() {
    let cluster = Cluster::none();
    cluster.file("in", "fig pear\nfig\n");
    assert_eq!(local(&cluster, "wordcount", &["--input", "in"]), "fig\t2\npear\t1\n");
    assert!(Run::of(&mut cluster.program(example("wordcount")), b"").failed().contains("dfs job run"));
}

#[test]
fn each_host_stays_in_one_part() {
    let cluster = Cluster::none();
    let urls: String = (0..240).map(|n| format!("http://host{}.example/{}\n", n % 12, n % 5)).collect();
    cluster.file("in", urls + "no url\n");
    cluster.ok(&[
        "job",
        "run",
        &example("urls_by_host"),
        "--local",
        "--input",
        "in",
        "--output",
        "out",
        "--reducers",
        "3",
    ]);

    let read = |name: &str| std::fs::read_to_string(cluster.dir().join("out").join(name)).unwrap();
    let parts = ["part-00000", "part-00001", "part-00002"].map(read);
    for host in 0..12 {
        let lines: String = (0..5).map(|page| format!("http://host{host}.example/{page}\t4\n")).collect();
        assert_eq!(parts.iter().filter(|part| part.contains(&lines)).count(), 1, "host{host} in {parts:?}");
    }
    assert!(parts.iter().all(|part| !part.is_empty()));
    assert_eq!(read("rejected/part-m-00000"), "no url\n");
}

#[test]
fn orders_are_joined_to_their_customers() {
    let cluster = Cluster::none();
    cluster.file("customers", "10,North Mill\n2,South Mill\n3,Idle Mill\n");
    cluster.file("orders", "a,10,5\nb,2,6\nc,99,7\nd,10,8\n");
    let joined = local(&cluster, "join", &["--input", "customers", "orders"]);
    assert_eq!(joined, "South Mill\tb,2,6\nNorth Mill\ta,10,5\nNorth Mill\td,10,8\n");
}

#[test]
fn clicks_are_cut_into_sessions() {
    let cluster = Cluster::none();
    cluster.file("clicks", "u 1000\nv 5\nu 9\nu 69\nu 130\n");
    let sessions =
        local(&cluster, "sessions", &["--input", "clicks", "--split-size", "10", "-D", "session.gap=60"]);
    let session = |(user, start, end, clicks)| {
        format!("{user}\t{{\"start\":{start},\"end\":{end},\"clicks\":{clicks}}}\n")
    };
    assert_eq!(
        sessions,
        [("u", 9, 69, 2), ("u", 130, 130, 1), ("u", 1000, 1000, 1), ("v", 5, 5, 1)].map(session).concat()
    );
}

#[test]
fn pagerank_chains_jobs_until_the_ranks_settle() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/links", "a b c\nb c\n");
    Run::of(cluster.program(example("pagerank")).args(["/links", "/ranks"]), b"").ok();

    let a = 0.15;
    let b = 0.15 + 0.85 * a / 2.0;
    let c = 0.15 + 0.85 * (a / 2.0 + b);
    let ranks = String::from_utf8(cluster.cat("/ranks/part*")).unwrap();
    assert_eq!(ranks.lines().count(), 3);
    for (line, (page, rank)) in ranks.lines().zip([("c\t", c), ("b\t", b), ("a\t", a)]) {
        assert!((line.strip_prefix(page).unwrap().parse::<f64>().unwrap() - rank).abs() < 1e-9, "{ranks}");
    }
    let again = Run::of(cluster.program(example("pagerank")).args(["/links", "/ranks"]), b"").failed();
    assert!(again.ends_with("pagerank: `/ranks': File exists\n"), "{again}");
    assert_eq!(cluster.ok(&["ls", "-C", "-d", "/ranks*"]), "/ranks\n");
}
