import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.Constructor;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.http.server.HttpFSServerWebServer;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.security.authorize.ProxyUsers;
import org.apache.hadoop.util.ToolRunner;

/**
 * An HDFS and `hadoop fs` in one JVM, on loopback, with all state in the working directory.
 *
 * <p>It has a NameNode and a DataNode, and prints its WebHDFS port. With the argument `ha` it has two NameNodes, three
 * DataNodes, TLS and HttpFS, and prints the ports of both NameNodes, of both again for TLS, and of HttpFS.
 *
 * <p>Then each line of stdin is a command's tab-separated words, and is answered with the exit status, stdout and
 * stderr, the last two in hex. A command is one of `hadoop fs`, which reads STDIN as its input, or one of `control`'s.
 */
public class RealHdfs {
  private static final byte[] STDIN = "from stdin\n".getBytes(StandardCharsets.UTF_8);
  private static final StateChangeRequestInfo BY_HAND = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);

  private final Configuration conf = new HdfsConfiguration();
  private final List<NameNode> nameNodes = new ArrayList<>();
  private final List<DataNode> dataNodes = new ArrayList<>();
  private FSDataOutputStream openFile;

  public static void main(String[] arguments) throws Exception {
    PrintStream answers = System.out;
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    System.setOut(System.err);
    try {
      RealHdfs hdfs = new RealHdfs();
      answers.println(arguments.length == 0 ? hdfs.startSingle() : hdfs.startHighlyAvailable());
      for (String line; (line = commands.readLine()) != null; ) {
        String[] words = line.split("\t", -1);
        answers.println(line.startsWith("-") ? shell(hdfs.conf, words) : hdfs.control(words));
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    // The servers' threads would keep the JVM alive.
    Runtime.getRuntime().halt(0);
  }

  private RealHdfs() {
    DefaultMetricsSystem.setMiniClusterMode(true);
    conf.set("hadoop.tmp.dir", System.getProperty("user.dir"));
    for (String server : "datanode.address datanode.http.address datanode.https.address datanode.ipc.address".split(" ")) {
      conf.set("dfs." + server, "127.0.0.1:0");
    }
    conf.set("dfs.datanode.hostname", "127.0.0.1");
    conf.set("dfs.blocksize", "64m");
    conf.set("dfs.heartbeat.interval", "1s");
    // Files keep a replication of three, though there may be fewer DataNodes.
    conf.set("dfs.client.block.write.replace-datanode-on-failure.policy", "NEVER");
    // Closing a file would otherwise often pause for 400 ms.
    conf.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 10);
    conf.setInt("dfs.client.block.write.locateFollowingBlock.retries", 12);
  }

  private String startSingle() throws Exception {
    conf.set("fs.defaultFS", "hdfs://127.0.0.1:0");
    conf.set("dfs.namenode.http-address", "127.0.0.1:0");
    NameNode.format(conf);
    nameNodes.add(NameNode.createNameNode(new String[0], conf));
    startDataNodes(1);
    return String.valueOf(nameNodes.get(0).getHttpAddress().getPort());
  }

  private String startHighlyAvailable() throws Exception {
    FileSystem.enableSymlinks();
    conf.set("fs.defaultFS", "hdfs://pair");
    conf.set("dfs.nameservices", "pair");
    conf.set("dfs.ha.namenodes.pair", "0,1");
    conf.set("dfs.client.failover.proxy.provider.pair", ConfiguredFailoverProxyProvider.class.getName());
    conf.set("dfs.client.failover.sleep.max.millis", "1000");
    conf.set("dfs.client.failover.max.attempts", "100");
    conf.set("dfs.namenode.shared.edits.dir", new File("edits").toURI().toString());
    conf.set("dfs.ha.standby.checkpoints", "false");
    conf.set("dfs.http.policy", "HTTP_AND_HTTPS");
    // A redirect then names a host, which is not how the NameNode knows a DataNode.
    conf.set("dfs.datanode.hostname", "localhost");
    // A few files are then a directory of many pages.
    conf.setInt("dfs.ls.limit", 3);
    conf.set("hadoop.proxyuser." + System.getProperty("user.name") + ".hosts", "*");
    conf.set("hadoop.proxyuser." + System.getProperty("user.name") + ".users", "*");
    for (int id = 0; id < 2; id++) {
      conf.set("dfs.namenode.name.dir.pair." + id, new File("name" + id).toURI().toString());
      conf.set("dfs.namenode.rpc-address.pair." + id, "127.0.0.1:" + freePort());
      conf.set("dfs.namenode.http-address.pair." + id, "127.0.0.1:0");
      conf.set("dfs.namenode.https-address.pair." + id, "127.0.0.1:0");
    }
    NameNode.format(forNameNode(0));
    FileUtils.copyDirectory(new File("name0"), new File("name1"));
    for (int id = 0; id < 2; id++) {
      nameNodes.add(NameNode.createNameNode(new String[0], forNameNode(id)));
    }
    nameNodes.get(0).getRpcServer().transitionToActive(BY_HAND);
    startDataNodes(3);

    StringBuilder ports = new StringBuilder();
    nameNodes.forEach(node -> ports.append(node.getHttpAddress().getPort()).append(' '));
    nameNodes.forEach(node -> ports.append(node.getHttpsAddress().getPort()).append(' '));
    return ports.append(startHttpFs()).toString();
  }

  private Configuration forNameNode(int id) {
    Configuration own = new Configuration(conf);
    own.setInt("dfs.ha.namenode.id", id);
    return own;
  }

  private static int freePort() throws Exception {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    }
  }

  private void startDataNodes(int count) throws Exception {
    for (int id = 0; id < count; id++) {
      Configuration own = new Configuration(conf);
      own.set("dfs.datanode.data.dir", new File("data" + id).toURI().toString());
      dataNodes.add(DataNode.createDataNode(new String[0], own));
    }
    for (NameNode node : nameNodes) {
      var known = node.getNamesystem().getBlockManager().getDatanodeManager();
      while (known.getDatanodes().stream().filter(dataNode -> dataNode.getCapacity() > 0).count() < count) {
        Thread.sleep(50);
      }
    }
  }

  private int startHttpFs() throws Exception {
    File home = new File("httpfs-home").getAbsoluteFile();
    Files.createDirectories(home.toPath());
    for (String dir : "home config log temp".split(" ")) {
      System.setProperty("httpfs." + dir + ".dir", home.toString());
    }
    Files.copy(new File("log4j.properties").toPath(), new File(home, "httpfs-log4j.properties").toPath());
    Files.writeString(new File(home, "httpfs-signature.secret").toPath(), "for a test");
    try (OutputStream site = Files.newOutputStream(new File(home, "hdfs-site.xml").toPath())) {
      conf.writeXml(site);
    }
    Configuration own = new Configuration(conf);
    own.set("httpfs.http.hostname", "127.0.0.1");
    own.setInt("httpfs.http.port", 0);
    Constructor<HttpFSServerWebServer> hidden =
        HttpFSServerWebServer.class.getDeclaredConstructor(Configuration.class, Configuration.class);
    hidden.setAccessible(true);
    HttpFSServerWebServer server = hidden.newInstance(own, new Configuration(false));
    server.start();
    // HttpFS has replaced the JVM's one table of who may act for others, which the NameNodes use too.
    ProxyUsers.refreshSuperUserGroupsConfiguration(conf);
    return server.getUrl().getPort();
  }

  /** Does what `hadoop fs` cannot: holds a file open, changes the active NameNode, and stops a DataNode. */
  private String control(String[] words) throws Exception {
    switch (words[0]) {
      case "create" -> openFile = FileSystem.get(conf).create(new Path(words[1]));
      case "append" -> openFile = FileSystem.get(conf).append(new Path(words[1]));
      case "write" -> {
        openFile.write(words[1].getBytes(StandardCharsets.UTF_8));
        openFile.hsync();
      }
      case "close" -> openFile.close();
      case "active" -> nameNodes.get(Integer.parseInt(words[1])).getRpcServer().transitionToActive(BY_HAND);
      case "standby" -> nameNodes.get(Integer.parseInt(words[1])).getRpcServer().transitionToStandby(BY_HAND);
      case "stop-datanode" -> dataNodes.remove(0).shutdown();
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "0\t\t";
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
