//! Jobs of each shape, checked against their answers worked out in memory.

use std::collections::BTreeMap;

use tests::Cluster;

use crate::Trial;

const LINES: usize = 40_000;

/// Slow enough for faults to meet it, and its keys differ from run to run: unless every reduce reads the
/// same run of each map, lines are lost or doubled.
const ERRATIC_MAPPER: &str =
    r#"sleep 0.3; awk -v seed=$RANDOM 'BEGIN { srand(seed) } { print rand() "\t" $1 }'"#;

pub fn store_input(cluster: &Cluster, seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let line = |id| format!("id{id} w{} w{} w{}", random.u8(..), random.u16(..2000), random.u8(..10));
    let lines: Vec<String> = (0..LINES).map(line).collect();
    cluster.put("/input", lines.join("\n"));
    cluster.file("erratic.sh", ERRATIC_MAPPER);
    lines
}

pub fn run(trial: &Trial, input: &[String], runner: usize) {
    let mut counts: BTreeMap<&str, u32> = BTreeMap::new();
    input.iter().flat_map(|line| line.split(' ')).for_each(|word| *counts.entry(word).or_default() += 1);
    let counts = counts.iter().map(|(word, count)| format!("{word}\t{count}")).collect();
    let matches = input.iter().filter(|line| line.ends_with("w7")).cloned().collect();
    let ids = (0..LINES).map(|id| format!("id{id}\t")).collect();
    let erratic = format!("bash {}", trial.cluster.dir().join("erratic.sh").display());

    let mut kinds: [(&str, Vec<&str>, Vec<String>); 4] = [
        ("wordcount", vec!["run", "wordcount", "--reducers", "4"], counts),
        ("sort", vec!["run", "sort", "--reducers", "3"], input.to_vec()),
        ("grep", vec!["run", "grep", "--pattern", "w7$"], matches),
        ("erratic", vec!["stream", "-mapper", &erratic, "-reducer", "cut -f2", "-numReduceTasks", "12"], ids),
    ];
    kinds.iter_mut().for_each(|(_, _, expected)| expected.sort_unstable());

    for (n, (name, args, expected)) in kinds.iter().cycle().enumerate().take_while(|_| trial.goes_on()) {
        let output = format!("/out/{name}-{runner}-{n}");
        let paths = match args[0] {
            "stream" => ["-input", "/input", "-output", &output],
            _ => ["--input", "/input", "--output", &output],
        };
        let run = trial.cluster.run(&[&["job"], &args[..], &paths].concat());
        if !trial.succeeded(&format!("job {name}"), &run) && !trial.exists(&output) {
            continue;
        }

        let listing = String::from_utf8(trial.read(&["ls", "-C", &output])).unwrap();
        let others: Vec<_> = listing.lines().filter(|path| !path.contains("/part-")).collect();
        assert_eq!(others, [format!("{output}/_SUCCESS")]);
        let parts = String::from_utf8(trial.read(&["cat", &format!("{output}/part-*")])).unwrap();
        let mut lines: Vec<_> = parts.lines().collect();
        if *name != "sort" {
            lines.sort_unstable();
        }
        assert!(lines == *expected, "{output} is wrong");
        trial.remove(&output);
    }
}
