import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapred.LocalClientProtocolProvider;
import org.apache.hadoop.mapred.LocalJobRunner;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.streaming.StreamJob;
import org.apache.hadoop.util.ToolRunner;

/**
 * Runs Streaming jobs one after another in one JVM, which spares seconds of start-up each.
 * Each argument is a file of NUL-separated options; the job's exit status goes to FILE.status.
 */
public class RunJobs {
  /** The stock provider forces one map. This one leaves the number alone, as a cluster does. */
  public static class Provider extends LocalClientProtocolProvider {
    @Override
    public ClientProtocol create(Configuration conf) throws IOException {
      return new LocalJobRunner(conf);
    }
  }

  public static void main(String[] files) throws Exception {
    for (String file : files) {
      int status = ToolRunner.run(new StreamJob(), Files.readString(Path.of(file)).split("\0"));
      Files.writeString(Path.of(file + ".status"), Integer.toString(status));
    }
    System.exit(0);
  }
}
