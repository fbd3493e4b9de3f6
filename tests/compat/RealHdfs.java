import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.util.ToolRunner;

/**
 * A NameNode, a DataNode and `hadoop fs` in one JVM, on loopback, with all state in the working directory.
 *
 * <p>It prints its WebHDFS port. Then each line of stdin is a command's tab-separated words, and is answered
 * with the exit status, stdout and stderr, the last two in hex. Each command reads STDIN as its input.
 */
public class RealHdfs {
  private static final byte[] STDIN = "from stdin\n".getBytes(StandardCharsets.UTF_8);

  public static void main(String[] unused) throws Exception {
    PrintStream answers = System.out;
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    System.setOut(System.err);
    Configuration conf = new HdfsConfiguration();
    answers.println(start(conf).getHttpAddress().getPort());
    for (String line; (line = commands.readLine()) != null; ) {
      answers.println(shell(conf, line.split("\t", -1)));
    }
    Runtime.getRuntime().halt(0);
  }

  private static NameNode start(Configuration conf) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    conf.set("hadoop.tmp.dir", System.getProperty("user.dir"));
    conf.set("fs.defaultFS", "hdfs://127.0.0.1:0");
    for (String server : "namenode.http-address datanode.address datanode.http.address datanode.ipc.address".split(" ")) {
      conf.set("dfs." + server, "127.0.0.1:0");
    }
    conf.set("dfs.datanode.hostname", "127.0.0.1");
    conf.set("dfs.blocksize", "64m");
    conf.set("dfs.heartbeat.interval", "1s");
    // Files keep a replication of three, though there is one DataNode.
    conf.set("dfs.client.block.write.replace-datanode-on-failure.policy", "NEVER");
    // Closing a file would otherwise often pause for 400 ms.
    conf.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 10);
    conf.setInt("dfs.client.block.write.locateFollowingBlock.retries", 12);
    NameNode.format(conf);
    NameNode nameNode = NameNode.createNameNode(new String[0], conf);
    DataNode.createDataNode(new String[0], conf);
    while (DistributedFileSystem.get(conf).getStatus().getCapacity() == 0) {
      Thread.sleep(50);
    }
    return nameNode;
  }

  private static String shell(Configuration conf, String[] words) throws Exception {
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    ByteArrayOutputStream err = new ByteArrayOutputStream();
    System.setIn(new ByteArrayInputStream(STDIN));
    System.setOut(new PrintStream(out, true, StandardCharsets.UTF_8));
    System.setErr(new PrintStream(err, true, StandardCharsets.UTF_8));
    int status = ToolRunner.run(new Configuration(conf), new FsShell(), words);
    return status + "\t" + HexFormat.of().formatHex(out.toByteArray()) + "\t" + HexFormat.of().formatHex(err.toByteArray());
  }
}
