import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.LongAdder;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.io.IOUtils;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** A Hadoop client that stays warm: a line of tab-separated words in, operations a second out. It exits on any failure. */
public class HadoopClient {
  private static final int COPY_BUFFER = 1 << 20;
  private static final int SMALL_FILE = 4096;

  private final FileSystem fs = FileSystem.newInstance(new Configuration());

  private HadoopClient() throws IOException {}

  public static void main(String[] unused) {
    PrintStream answers = System.out;
    System.setOut(System.err);
    try (BufferedReader requests = new BufferedReader(new InputStreamReader(System.in))) {
      HadoopClient client = new HadoopClient();
      for (String line; (line = requests.readLine()) != null; ) {
        long start = System.nanoTime();
        long done = client.perform(line.split("\t"));
        answers.println(done / ((System.nanoTime() - start) / 1e9));
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  /** Returns the number of operations done. */
  private long perform(String[] words) throws Exception {
    switch (words[0]) {
      case "rm" -> fs.delete(new Path(words[1]), true);
      case "put" -> {
        OutputStream out = create(new Path(words[2]), Boolean.parseBoolean(words[3]));
        IOUtils.copyBytes(new FileInputStream(words[1]), out, COPY_BUFFER, true);
      }
      case "get" -> get(new Path(words[1]), words[2]);
      case "load" -> {
        return load(words[1], words[2], Integer.parseInt(words[3]), Integer.parseInt(words[4]),
            Integer.parseInt(words[5]), Integer.parseInt(words[6]), Boolean.parseBoolean(words[7]));
      }
      case "tool" -> {
        Tool tool = (Tool) Class.forName(words[1]).getConstructor().newInstance();
        if (ToolRunner.run(tool, Arrays.copyOfRange(words, 2, words.length)) != 0) {
          throw new IOException("the job failed");
        }
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return 1;
  }

  private OutputStream create(Path path, boolean sync) throws IOException {
    EnumSet<CreateFlag> flags = EnumSet.of(CreateFlag.CREATE, CreateFlag.OVERWRITE);
    if (sync) {
      flags.add(CreateFlag.SYNC_BLOCK);
    }
    return fs.create(path, FsPermission.getFileDefault(), flags, SMALL_FILE, (short) 3, fs.getDefaultBlockSize(path), null);
  }

  private void get(Path pattern, String local) throws IOException {
    try (OutputStream out = new FileOutputStream(local)) {
      for (FileStatus file : fs.globStatus(pattern)) {
        try (InputStream in = fs.open(file.getPath())) {
          IOUtils.copyBytes(in, out, COPY_BUFFER, false);
        }
      }
    }
  }

  /** The same work as `quern-bench load`. */
  private long load(String operation, String directory, int count, int files, int seconds, int clients, boolean sync)
      throws Exception {
    long end = System.nanoTime() + seconds * 1_000_000_000L;
    LongAdder operations = new LongAdder();
    List<Callable<Void>> work = new ArrayList<>();
    for (int client = 0; client < clients; client++) {
      int first = client;
      work.add(() -> {
        byte[] contents = new byte[SMALL_FILE];
        for (int number = first; number < count && System.nanoTime() < end; number += clients) {
          operate(operation, new Path(directory, Integer.toString(number % files)), contents, sync);
          operations.increment();
        }
        return null;
      });
    }
    ExecutorService threads = Executors.newFixedThreadPool(clients);
    for (Future<Void> done : threads.invokeAll(work)) {
      done.get();
    }
    threads.shutdown();
    return operations.sum();
  }

  private void operate(String operation, Path path, byte[] contents, boolean sync) throws IOException {
    switch (operation) {
      case "create" -> {
        try (OutputStream out = create(path, sync)) {
          out.write(contents);
        }
      }
      case "read" -> {
        try (InputStream in = fs.open(path)) {
          IOUtils.readFully(in, contents, 0, SMALL_FILE);
        }
      }
      case "stat" -> fs.getFileStatus(path);
      default -> throw new IllegalArgumentException(operation);
    }
  }
}
