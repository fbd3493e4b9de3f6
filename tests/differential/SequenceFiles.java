import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.function.IntFunction;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.io.SequenceFile.Reader;
import org.apache.hadoop.io.SequenceFile.Writer;

/** `write DIR` makes SequenceFiles of many kinds. `show FILE…` replaces each file by its records as text. */
public class SequenceFiles {
  static final Configuration CONF = new Configuration();

  public static void main(String[] args) throws Exception {
    if (args[0].equals("write")) {
      CONF.setInt("io.seqfile.compress.blocksize", 20_000);
      String dir = args[1];
      write(dir + "/plain", CompressionType.NONE, n -> new Text("é" + n), n -> new Text("v".repeat(n % 300)));
      write(dir + "/record", CompressionType.RECORD, n -> new IntWritable(-n), n -> new DoubleWritable(n * 4e4 / 7));
      write(dir + "/block", CompressionType.BLOCK, n -> new VLongWritable(n * -77L), n -> new FloatWritable(n / 8f));
      write(dir + "/bytes", CompressionType.BLOCK, n -> NullWritable.get(), n -> new BytesWritable(("b" + n).getBytes()));
      write(dir + "/flags", CompressionType.NONE, n -> new LongWritable(n), n -> new BooleanWritable(n % 3 == 0));
    } else {
      for (int i = 1; i < args.length; i++) show(args[i]);
    }
  }

  static void write(String file, CompressionType type, IntFunction<Writable> key, IntFunction<Writable> value)
      throws Exception {
    try (Writer writer = SequenceFile.createWriter(CONF, Writer.file(new Path(file)), Writer.compression(type),
        Writer.keyClass(key.apply(0).getClass()), Writer.valueClass(value.apply(0).getClass()))) {
      for (int n = 0; n < 3000; n++) writer.append(key.apply(n), value.apply(n));
    }
  }

  static void show(String file) throws Exception {
    StringBuilder text = new StringBuilder();
    try (Reader reader = new Reader(CONF, Reader.file(new Path(file)))) {
      for (Text key = new Text(), value = new Text(); reader.next(key, value); ) text.append(key + "=" + value + "\n");
    }
    try (PrintStream out = new PrintStream(file, StandardCharsets.UTF_8)) {
      out.print(text);
    }
  }
}
