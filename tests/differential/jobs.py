"""The jobs to compare: each one's Streaming options, as a shell would read them. @ is the inputs' folder."""

LIB = "org.apache.hadoop.mapred.lib"
CODEC = "-D mapred.output.compress=true -D mapred.output.compression.codec=org.apache.hadoop.io.compress"
COMPARE = f"-D mapreduce.job.output.key.comparator.class={LIB}.KeyFieldBasedComparator"
ORDER = f"{COMPARE} -D mapreduce.partition.keycomparator.options"
BY_FIELDS = f"-partitioner {LIB}.KeyFieldBasedPartitioner"
WHOLE_KEY = "-D stream.num.map.output.key.fields=4"
WORDS = "-mapper 'awk -f @/scripts/words.awk'"
SUM = "'awk -f @/scripts/sum.awk'"
COUNT = f"{WORDS} -reducer {SUM}"
SEQUENCE_OUT = "-outputformat org.apache.hadoop.mapred.SequenceFileOutputFormat"
CAT = "-mapper cat -reducer cat"

# The order of these jobs' lines is fully determined, so their parts must be identical.
EXACT = {
    "word-count": f"-input @/prose {COUNT}",
    "seven-reducers": f"-input @/prose {COUNT} -numReduceTasks 7",
    "combiner": f"-input @/prose {COUNT} -combiner {SUM} -numReduceTasks 3",
    "several-inputs": f"-input @/prose/small,@/table -input '@/{{dotted,colons}}' @/prose/small {COUNT}",
    "compressed-input": f"-input @/packed {COUNT} -numReduceTasks 2",
    "gzip-output": f"{CODEC}.GzipCodec -input @/prose {COUNT} -numReduceTasks 2",
    "bzip2-output": f"{CODEC}.BZip2Codec -input @/prose/small {COUNT}",
    "deflate-output": "-D mapred.output.compress=true -input @/prose -mapper cat -reducer NONE",
    "empty-input": f"-input @/prose/empty {COUNT} -numReduceTasks 2",
    "idle-reducers": "-input @/ragged -mapper 'sed -n 1p' -reducer 'wc -l' -numReduceTasks 4",
    "lazy-output": "-input @/ragged -mapper 'sed -n 1p' -reducer cat -numReduceTasks 4 -lazyOutput",
    "aggregate": "-input @/table -mapper 'awk -f @/scripts/functions.awk' -reducer aggregate -numReduceTasks 3",
    "map-only": "-input @/prose @/ragged -mapper cat -reducer NONE",
    "split-layout": "-D mapred.map.tasks=9 -input @/prose @/table -mapper 'sh @/scripts/where.sh' -numReduceTasks 0",
    "least-split": "-D mapred.map.tasks=9 -D mapred.min.split.size=30000 -input @/prose -mapper 'wc -c' -reducer NONE",
    "line-endings": "-D mapred.map.tasks=23 -input @/endings -mapper cat -reducer NONE",
    "carriage-returns-out": "-input @/prose/small -mapper 'tr \" \" \\r' -reducer NONE",
    "offsets": "-D stream.map.input.ignoreKey=false -input @/endings -mapper cat -reducer NONE",
    "identity-mapper": "-input @/prose/small -numReduceTasks 3",
    "line-limit": "-D mapred.linerecordreader.maxlength=12 -input @/prose/small -mapper cat -reducer NONE",
    "delimiter": "-D 'textinputformat.record.delimiter=<|>' -D mapred.map.tasks=17 -input @/delimited"
    " -mapper cat -reducer NONE",
    "n-lines": f"-D mapred.line.input.format.linespermap=250 -input @/table -inputformat {LIB}.NLineInputFormat"
    " -mapper 'sed -n 1p;$p' -reducer cat",
    "key-value-input": "-D key.value.separator.in.input.line=, -D stream.map.input.field.separator== -input @/ragged"
    " -inputformat KeyValueTextInputFormat -mapper cat -reducer NONE",
    "fixed-length": "-D fixedlengthinputformat.record.length=7 -input @/fixed"
    " -inputformat org.apache.hadoop.mapred.FixedLengthInputFormat -mapper cat -reducer cat",
    "xml-records": "-D mapred.map.tasks=1 -input @/pages.xml -inputreader 'StreamXmlRecordReader,begin=<p>,end=</p>'"
    " -mapper cat -reducer NONE",
    "sequence-input": "-input @/sequence -inputformat SequenceFileInputFormat -mapper cat -reducer NONE",
    "sequence-text-input": "-D mapred.map.tasks=9 -input @/sequence -inputformat SequenceFileAsTextInputFormat"
    " -mapper \"sed 's/[[:space:]]/=/'\" -numReduceTasks 2",
    "sequence-output": f"-input @/prose @/table -mapper cat -reducer NONE {SEQUENCE_OUT}",
    "sequence-output-compressed": f"-D mapred.output.compress=true -input @/prose {COUNT} {SEQUENCE_OUT}",
    "key-only-output": "-D stream.reduce.output=keyonlytext -input @/prose/small -mapper cat -reducer uniq",
    "key-only-map": "-D stream.map.output=keyonlytext -input @/ragged -mapper cat -reducer NONE",
    "key-only-everywhere": "-input @/ragged -inputformat KeyValueTextInputFormat -io keyonlytext " + CAT,
    "quoted-words": "-input @/table -mapper \"sh -c 'cut -f1 | tr a-z A-Z'\" -reducer 'uniq \"-c\"'",
    "ignored-status": "-D stream.non.zero.exit.is.failure=false -input @/table -mapper \"sh -c 'cut -f3; exit 4'\"",
    "settings": "-conf @/conf.xml -input @/table -cmdenv GREETING=hello -mapper 'sh @/scripts/settings.sh'",
    "attribute-settings": "-conf @/short.xml -input @/table -mapper 'sh @/scripts/settings.sh'",
    "empty-separators": "-D mapred.textoutputformat.separator= -D stream.map.output.field.separator="
    f" -D stream.reduce.input.field.separator= -input @/prose/small {COUNT}",
    "shipped-files": "-files @/scripts/sum.awk#total -archives @/lib.tgz#lib -input @/prose"
    " -mapper 'grep -o -w -f lib/stop -e w3 -h - lib/stop' -reducer 'awk -f total'",
    "field-partitions": f"{WHOLE_KEY} -D mapred.text.key.partitioner.options=-k1,1 -input @/table {CAT} {BY_FIELDS}"
    " -numReduceTasks 5",
    "character-partitions": f"{WHOLE_KEY} -D 'mapred.text.key.partitioner.options=-k2.2,2.2 -k3.1,3.2 -k9'"
    f" -input @/table {CAT} {BY_FIELDS} -numReduceTasks 4",
    "leading-field-partitions": f"{WHOLE_KEY} -D stream.map.output.field.separator=."
    f" -D map.output.key.field.separator=. -D num.key.fields.for.partition=2 -input @/dotted {CAT} {BY_FIELDS}"
    " -numReduceTasks 3",
    "string-hash-partitions": f"-input @/prose {COUNT} {BY_FIELDS} -numReduceTasks 5",
    "numeric-order": f"{WHOLE_KEY} {ORDER}=-k3,3n -input @/table {CAT}",
    "fraction-order": f"{WHOLE_KEY} {ORDER}=-k4nr -input @/table -mapper cat -numReduceTasks 2",
    "reverse-order": f"{ORDER}=-r -input @/prose {COUNT} -combiner {SUM}",
    "secondary-sort": f"{WHOLE_KEY} {COMPARE} -D 'mapred.text.key.comparator.options=-k1,1r -k 2,2 -k3,3nr'"
    f" -D mapred.text.key.partitioner.options=-k1,1 -input @/table {CAT} {BY_FIELDS} -numReduceTasks 3",
    "ties-keep-their-keys": f"{ORDER}=-k1.1,1.2 -input @/prose {WORDS} -reducer \"sh -c 'LC_ALL=C sort | uniq -c'\"",
    "missing-fields": f"-D stream.num.map.output.key.fields=2 {ORDER}=-k2,2r -input @/ragged"
    " -mapper 'sed -n 4,5p;7p' -reducer cat",
    "missing-input": f"-input @/nothing {CAT}",
    "unmatched-glob": f"-input '@/nothing*' {CAT}",
    "failing-mapper": "-input @/table -mapper \"sh -c 'cat; exit 3'\"",
    "bad-aggregate": "-input @/table -mapper cat -reducer aggregate",
}

# These have keys with several values, whose order Hadoop leaves open. Each comes with its key's end.
UNORDERED_VALUES = {
    "ragged-lines": (f"-input @/ragged {CAT} -numReduceTasks 2", b"\t"),
    "identity-reducer": ("-input @/table -mapper cat -numReduceTasks 3", b"\t"),
    "identity-classes": (
        f"-input @/table -inputformat KeyValueTextInputFormat -mapper cat -reducer {LIB}.IdentityReducer",
        b"\t",
    ),
    "long-separator": (
        f"-D stream.map.output.field.separator=:: -D stream.num.map.output.key.fields=2 -input @/colons {CAT}",
        b"\t",
    ),
    "every-separator": (
        "-D stream.map.output.field.separator=. -D stream.reduce.input.field.separator=+"
        f" -D stream.reduce.output.field.separator=+ -D mapred.textoutputformat.separator=, -input @/dotted {CAT}",
        b",",
    ),
}

# The jobs that must fail, and how.
STATUS = {"missing-input": 5, "unmatched-glob": 5, "failing-mapper": 1, "bad-aggregate": 1}
