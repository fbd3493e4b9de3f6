//! How much is stored, and where: `du`, `count`, `df` and `locate`.

use client::Listing;
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::Result;
use proto::namespace::Summary;
use serde_json::{Value, json};

use super::args::Args;
use super::format::{size, table};
use super::shell::{Done, Item, Shell};

/// Trees that are added up at once.
const SUMMARIES: usize = 16;

pub async fn du(shell: &Shell<'_>, args: &Args) -> Done {
    let mut items = Vec::new();
    for item in shell.expand(&args.operands_or("."), false).await? {
        if item.status().is_dir() && !args.has("-s") {
            let children: Result<Vec<_>> = item.list(Listing::CHILDREN).try_collect().await;
            items.extend(shell.check(&item.origin, children)?.unwrap_or_default());
        } else {
            items.push(item);
        }
    }
    let summaries = summarize_each(shell, &items).await?;
    if args.has("--json") {
        return print_json(shell, &summaries);
    }
    let header = ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"].map(str::to_owned);
    let rows = summaries.iter().map(|(item, summary)| {
        [
            size(summary.bytes, args.has("-h")),
            size(summary.bytes_with_replicas, args.has("-h")),
            item.to_string(),
        ]
    });
    let rows: Vec<_> = args.has("-v").then_some(header).into_iter().chain(rows).collect();
    Ok(table(&rows, 3).try_for_each(|line| shell.line(line))?)
}

pub async fn count(shell: &Shell<'_>, args: &Args) -> Done {
    let items = shell.expand(&args.operands, false).await?;
    let summaries = summarize_each(shell, &items).await?;
    if args.has("--json") {
        return print_json(shell, &summaries);
    }
    let (with_quotas, with_totals) = (args.has("-q") || args.has("-u"), args.has("-q") || !args.has("-u"));
    let print = |[a, b, c, d]: [String; 4], [dirs, files, bytes]: [String; 3], path: String| {
        let quotas = if with_quotas { format!("{a:>12} {b:>15} {c:>15} {d:>15} ") } else { String::new() };
        let totals = if with_totals { format!("{dirs:>12} {files:>12} {bytes:>18} ") } else { String::new() };
        shell.line(format_args!("{quotas}{totals}{path}"))
    };
    if args.has("-v") {
        let quotas = ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"].map(str::to_owned);
        print(quotas, ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"].map(str::to_owned), "PATHNAME".to_owned())?;
    }
    let human = args.has("-h");
    let limit = |quota: Option<u64>, used: u64| match quota {
        Some(quota) => [size(quota, human), size(i128::from(quota) - i128::from(used), human)],
        None => ["none", "inf"].map(str::to_owned),
    };
    for (item, Summary { directories, files, bytes, bytes_with_replicas, charged, quota }) in summaries {
        let ([a, b], [c, d]) =
            (limit(quota.names, directories + files), limit(quota.bytes, bytes_with_replicas + charged));
        print([a, b, c, d], [directories, files, bytes].map(|total| size(total, human)), item.to_string())?;
    }
    Ok(())
}

async fn summarize_each<'a>(shell: &Shell<'_>, items: &'a [Item]) -> Result<Vec<(&'a Item, Summary)>> {
    let summaries =
        stream::iter(items).map(|item| async move { (item, summarize(item).await) }).buffered(SUMMARIES);
    let checked = summaries
        .map(|(item, summary)| Ok(shell.check(&item.origin, summary)?.map(|summary| (item, summary))));
    checked.try_filter_map(futures_util::future::ok).try_collect().await
}

async fn summarize(item: &Item) -> Result<Summary> {
    if item.status().is_dir() && !item.origin.is_local() {
        return item.origin.client()?.summarize(item.path()).await;
    }
    let add = |mut summary: Summary, item: Item| async move {
        let status = item.status();
        *(if status.is_dir() { &mut summary.directories } else { &mut summary.files }) += 1;
        summary.bytes += status.length;
        summary.bytes_with_replicas += status.length * u64::from(status.replication);
        Ok(summary)
    };
    item.tree(true).try_fold(Summary::default(), add).await
}

fn print_json(shell: &Shell<'_>, summaries: &[(&Item, Summary)]) -> Done {
    shell.begin_array();
    for (item, summary) in summaries {
        let mut fields = json!(summary);
        fields["path"] = json!(item.path());
        shell.element(&fields)?;
    }
    Ok(())
}

pub async fn df(shell: &Shell<'_>, args: &Args) -> Done {
    let mut rows = vec![["Filesystem", "Size", "Used", "Available", "Use%"].map(str::to_owned)];
    let measure = async |item: &Item| {
        let client = item.origin.client()?;
        let space = client.space().await?;
        if args.has("--json") {
            return shell.line(json!(space));
        }
        let masters = client.master().addresses();
        let name =
            client.defaults().await?.names.first().cloned().or(masters.first().map(ToString::to_string));
        let [capacity, used, available] =
            [space.capacity, space.used, space.available].map(|n| size(n, args.has("-h")));
        let percent = format!("{:.0}%", 100.0 * space.used as f64 / space.capacity.max(1) as f64);
        rows.push([format!("hdfs://{}", name.unwrap_or_default()), capacity, used, available, percent]);
        Ok(())
    };
    shell.each(&shell.expand(&args.operands_or("/"), false).await?, measure).await?;
    if rows.len() > 1 {
        table(&rows, 1).try_for_each(|line| shell.line(line))?;
    }
    Ok(())
}

pub async fn locate(shell: &Shell<'_>, args: &Args) -> Done {
    let show = async |item: &Item| {
        item.origin.client()?;
        let file = item.file()?;
        let chunks = file.spans().map(|(span, located)| {
            let mut nodes: Vec<&str> = located.replicas.iter().map(|server| &*server.node).collect();
            nodes.sort_unstable();
            (span.start, located.extent, nodes)
        });
        if args.has("--json") {
            let chunks = chunks.map(|(offset, extent, nodes)| {
                json!({"id": extent.chunk.to_string(), "offset": offset, "length": extent.length, "nodes": nodes})
            });
            return shell.line(json!({"path": item.path(), "chunks": chunks.collect::<Value>()}));
        }
        let rows = chunks.map(|(offset, extent, nodes)| {
            [offset.to_string(), extent.length.to_string(), extent.chunk.to_string(), nodes.join(" ")]
        });
        let rows: Vec<_> =
            [["OFFSET", "LENGTH", "CHUNK", "NODES"].map(str::to_owned)].into_iter().chain(rows).collect();
        shell.line(item)?;
        table(&rows, 4).try_for_each(|line| shell.line(format_args!("  {line}")))
    };
    Ok(shell.each(&shell.expand(&args.operands, true).await?, show).await?)
}
