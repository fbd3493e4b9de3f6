//! Rights follow the masters' table of users, for every token and on every server.

use std::process::Command;

use proto::auth::{Claims, Rank, Secret};
use serde_json::{Value, json};
use tests::{Cluster, Run, wait_for};

use crate::access::{assert_refuses, bearer, http};

fn command(cluster: &Cluster, token: &str, line: &str) -> Command {
    let mut command = cluster.command(&line.split_whitespace().collect::<Vec<_>>());
    command.env("DFS_TOKEN", token);
    command
}

fn run_as(cluster: &Cluster, token: &str, line: &str) -> Run {
    Run::of(&mut command(cluster, token, line), b"")
}

fn dfs(cluster: &Cluster, line: &str) -> String {
    cluster.shell(&format!("dfs {line}")).ok().trim().to_owned()
}

fn whoami(cluster: &Cluster, token: &str) -> Value {
    run_as(cluster, token, "whoami --json").json()
}

/// Signs `claims` with the cluster's keys, as 0.1.0 or a machine with a wrong clock would.
fn sign(cluster: &Cluster, claims: &Claims) -> String {
    let keys = std::fs::read(cluster.home().join("local/m1/keys")).unwrap();
    let secret: Secret = proto::rpc::decode(keys.strip_prefix(b"quern keys 1\n").unwrap()).unwrap();
    secret.issue(claims).reveal().to_owned()
}

/// Submits a job whose one task saves its token, and waits for the file `go`. Returns the job's id and that token.
fn waiting_job(cluster: &Cluster, token: &str, output: &str) -> (String, String) {
    let dir = cluster.dir().display();
    let script =
        format!("echo $DFS_TOKEN >{dir}/token; until [ -e {dir}/go ]; do sleep 0.05; done; dfs cat /in\n");
    cluster.file("map.sh", script);
    cluster.shell("rm -f go token; echo a | dfs put -f - /in").ok();
    let job = format!(
        "job stream -input /in -output {output} -file map.sh -mapper map.sh -numReduceTasks 0 --detach \
         -D mapreduce.job.maps=1 -D mapreduce.map.maxattempts=1"
    );
    let id = run_as(cluster, token, &job).ok().trim().to_owned();
    let saved =
        || std::fs::read_to_string(cluster.dir().join("token")).ok()?.strip_suffix('\n').map(String::from);
    (id, wait_for("the task to start", saved))
}

#[test]
fn a_change_of_rights_reaches_old_tokens_on_every_server_at_once() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.shell("echo x | dfs put - /f; dfs chown :staff /f; dfs chmod 640 /f").ok();
    let job = cluster.run(&["job", "run", "wordcount", "--input", "/f", "--output", "/o", "--json"]).json();
    let job = job["id"].as_str().unwrap();
    let old = dfs(&cluster, "admin user add ann --admin --groups staff");
    let new = dfs(&cluster, "admin user add ann --groups ops");
    let identity = whoami(&cluster, &new);
    assert_eq!((&identity["groups"], &identity["admin"]), (&json!(["staff", "ops"]), &json!(true)));

    let gateway = cluster.process("gateway", "m1").address;
    let ticket = http(&gateway, "POST", "/api/ticket", &bearer(&old)).1.trim_matches('"').to_owned();
    let allowed = |token: &str| {
        let commands = ["cat /f", "admin user list", &format!("job explain {job}")];
        let web = ["/webhdfs/v1/f?op=OPEN&data=true", &format!("/api/explain?job={job}")];
        (
            commands.map(|line| run_as(&cluster, token, line).code == Some(0)),
            web.map(|route| http(&gateway, "GET", route, &bearer(token)).0 == 200),
        )
    };
    for (change, reads, administers) in [
        ("--no-admin", true, false),
        ("--groups ''", false, false),
        ("--admin", true, true),
        ("--no-admin --groups staff", true, false),
    ] {
        dfs(&cluster, &format!("admin user set ann {change}"));
        for token in [&old, &new, &ticket] {
            assert_eq!(allowed(token), ([reads, administers, administers], [reads, administers]), "{change}");
        }
    }
    assert!(cluster.fails(&["admin", "user", "set", "bob", "--admin"]).contains("none of that name"));
    assert!(cluster.fails(&["admin", "user", "set", "ann"]).contains("--groups"));
}

#[test]
fn one_token_is_revoked_with_all_that_came_from_it() {
    let cluster = Cluster::start(&["--nodes", "1", "--masters", "3"]);
    let [lost, kept, bob] =
        ["ann", "ann", "bob"].map(|name| dfs(&cluster, &format!("admin user add {name}")));
    let id = whoami(&cluster, &lost)["token_id"].as_str().unwrap().to_owned();
    let gateway = cluster.process("gateway", "m1").address;
    let ticket = http(&gateway, "POST", "/api/ticket", &bearer(&lost)).1.trim_matches('"').to_owned();
    let (job, of_job) = waiting_job(&cluster, &lost, "out");

    assert!(!run_as(&cluster, &bob, "token list").ok().contains(&id));
    run_as(&cluster, &bob, &format!("token revoke {id}")).failed();
    assert!(run_as(&cluster, &bob, &format!("token revoke {lost}")).failed().contains("permission denied"));
    let processes = cluster.processes();
    run_as(&cluster, &kept, &format!("token revoke {id}")).ok();
    for process in &processes {
        for token in [&lost, &ticket, &of_job] {
            assert_refuses(&cluster, process, &bearer(token));
        }
    }
    let report = run_as(&cluster, &kept, &format!("job wait {job} --json")).json();
    assert_eq!(report["failure"]["message"], "killed by the revocation of its token");

    cluster.leader("dfs-master").kill();
    let tokens = cluster.run(&["token", "list", "ann", "--json"]).json();
    assert_eq!([&tokens[0]["id"], &tokens[0]["state"], &tokens[1]["state"]], [&*id, "revoked", "valid"]);
    assert!(run_as(&cluster, &lost, "ls /").failed().contains("revoked"));
}

#[test]
fn adding_a_revoked_user_again_revives_no_token_and_no_administrator() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    dfs(&cluster, "admin user add ann --admin");
    // The masters have never seen it, and the clock has gone back since it was made.
    let ahead = proto::units::now() + 40 * 86_400_000;
    let old = sign(&cluster, &Claims::new("ann", Rank::Admin, ahead));
    dfs(&cluster, "admin user revoke ann");
    let new = dfs(&cluster, "admin user add ann");
    cluster.processes().iter().for_each(|process| assert_refuses(&cluster, process, &bearer(&old)));
    assert_eq!(whoami(&cluster, &new)["admin"], false);

    let tokens = cluster.run(&["token", "list", "ann", "--json"]).json();
    let users = cluster.run(&["admin", "user", "list", "--json"]).json();
    let ann = users.as_array().unwrap().iter().find(|user| user["name"] == "ann").unwrap();
    for time in [&tokens[0]["issued_ms"], &ann["since"]] {
        assert!((1..ahead).contains(&time.as_u64().unwrap()), "{time}");
    }
}

#[test]
fn a_join_token_can_be_revoked() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let token = dfs(&cluster, "token join --bare");
    let tokens = cluster.run(&["token", "list", "quern", "--json"]).json();
    cluster.ok(&["token", "revoke", tokens[0]["id"].as_str().unwrap()]);
    cluster.processes().iter().for_each(|process| assert_refuses(&cluster, process, &bearer(&token)));
    cluster.put("/servers-still-work", "x");
}

#[test]
fn the_keys_always_recover_an_administrator() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let me = client::whoami();
    let from_the_future =
        sign(&cluster, &Claims::new(&me, Rank::Admin, proto::units::now() + 40 * 86_400_000));
    run_as(&cluster, &from_the_future, "admin user list").ok();

    for lockout in [
        format!("admin user revoke {me}"),
        format!("admin user set {me} --no-admin"),
        "token revoke $(dfs token show)".into(),
    ] {
        dfs(&cluster, &lockout);
        cluster.fails(&["admin", "user", "list"]);
        run_as(&cluster, &dfs(&cluster, "token admin"), "admin user list").ok();
        cluster.up();
        dfs(&cluster, &lockout);

        cluster.ok(&["down"]);
        let offline = dfs(&cluster, "token admin");
        cluster.up();
        run_as(&cluster, &offline, "admin user list").ok();
        let identity = cluster.run(&["whoami", "--json"]).json();
        assert_eq!((&identity["name"], &identity["admin"]), (&json!(me), &json!(true)), "{lockout}");
        cluster.ok(&["job", "list"]);
    }
    assert!(run_as(&cluster, &from_the_future, "ls /").failed().contains("revoked"));
}

#[test]
fn a_running_job_has_its_submitters_present_rights() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.shell("dfs mkdir /team; dfs chown :staff /team; dfs chmod 770 /team").ok();
    for (rights, loss) in [("--groups staff", "--groups ''"), ("--admin", "--no-admin")] {
        let ann = dfs(&cluster, &format!("admin user add ann {rights}"));
        let (job, of_job) = waiting_job(&cluster, &ann, "/team/out");
        run_as(&cluster, &of_job, "ls /team").ok();
        dfs(&cluster, &format!("admin user set ann {loss}"));
        assert!(run_as(&cluster, &of_job, "ls /team").failed().contains("Permission denied"));
        cluster.file("go", "");
        assert!(cluster.fails(&["job", "wait", &job]).contains("Permission denied"));
        assert_eq!(cluster.ok(&["ls", "-C", "/team"]), "");
    }
}

#[test]
fn a_jobs_token_outlasts_a_failover_and_ends_with_the_job() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let ann = dfs(&cluster, "admin user add ann");
    for ending in
        ["touch go; dfs job wait $JOB", "dfs job kill $JOB", "dfs rm /in; touch go; ! dfs job wait $JOB"]
    {
        let (job, of_job) = waiting_job(&cluster, &ann, "out --overwrite");
        cluster.process("mr-master", "m1").kill();
        assert_eq!(whoami(&cluster, &of_job)["job"], job);
        cluster.up();
        run_as(&cluster, &of_job, "job list").ok();

        cluster.shell(&format!("JOB={job}; {ending}")).ok();
        for line in ["ls /", "mkdir mine", "job list", "token list"] {
            assert!(
                run_as(&cluster, &of_job, line).failed().contains("job has ended"),
                "{line} after {ending}"
            );
        }
        assert_refuses(&cluster, &cluster.process("mr-master", "m1"), &bearer(&of_job));
        let gateway = cluster.process("gateway", "m1").address;
        for route in ["/webhdfs/v1/?op=LISTSTATUS", "/api/jobs?limit=1", "/metrics"] {
            assert!(matches!(http(&gateway, "GET", route, &bearer(&of_job)).0, 401 | 403), "{route}");
        }
    }
    run_as(&cluster, &ann, "ls out").ok();
}
