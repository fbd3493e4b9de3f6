import java.io.IOException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.RegexMapper;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;
import org.apache.hadoop.util.Tool;

/** Word count, grep and count, from Hadoop's stock classes where it has them. Arguments: JOB PATTERN INPUT OUTPUT. */
public class TextJobs extends Configured implements Tool {
  public static class MatchingLines extends Mapper<LongWritable, Text, Text, NullWritable> {
    private Matcher matcher;

    @Override
    protected void setup(Context context) {
      matcher = Pattern.compile(context.getConfiguration().get(RegexMapper.PATTERN)).matcher("");
    }

    @Override
    protected void map(LongWritable offset, Text line, Context context) throws IOException, InterruptedException {
      if (matcher.reset(line.toString()).find()) {
        context.write(line, NullWritable.get());
      }
    }
  }

  @Override
  public int run(String[] arguments) throws Exception {
    getConf().set(RegexMapper.PATTERN, arguments[1]);
    getConf().setInt(RegexMapper.GROUP, 1);
    Job job = Job.getInstance(getConf(), arguments[0]);
    job.setJarByClass(TextJobs.class);
    job.setOutputKeyClass(Text.class);
    switch (arguments[0]) {
      case "wordcount" -> {
        job.setMapperClass(TokenCounterMapper.class);
        job.setCombinerClass(IntSumReducer.class);
        job.setReducerClass(IntSumReducer.class);
        job.setOutputValueClass(IntWritable.class);
      }
      case "count" -> {
        job.setMapperClass(RegexMapper.class);
        job.setCombinerClass(LongSumReducer.class);
        job.setReducerClass(LongSumReducer.class);
        job.setOutputValueClass(LongWritable.class);
      }
      case "grep" -> {
        job.setMapperClass(MatchingLines.class);
        job.setNumReduceTasks(0);
      }
      default -> throw new IllegalArgumentException(arguments[0]);
    }
    FileInputFormat.addInputPath(job, new Path(arguments[2]));
    FileOutputFormat.setOutputPath(job, new Path(arguments[3]));
    return job.waitForCompletion(true) ? 0 : 1;
  }
}
