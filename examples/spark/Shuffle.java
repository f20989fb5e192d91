import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** Shuffle MASTER MEGABYTES: groups random records by key, on a cluster and then locally. */
public class Shuffle {
  static final int PARTITIONS = 8, KEYS = 1000, RECORD_SIZE = 1000;

  /** For each key, a sum over the checksums of its records. */
  static List<Tuple2<Integer, Long>> group(JavaSparkContext spark, int megabytes) {
    int records = megabytes * (1_000_000 / RECORD_SIZE) / PARTITIONS;
    List<Tuple2<Integer, Long>> sums =
        new ArrayList<>(
            spark
                .parallelize(IntStream.range(0, PARTITIONS).boxed().toList(), PARTITIONS)
                .flatMapToPair(
                    seed -> {
                      Random random = new Random(seed);
                      return IntStream.range(0, records).mapToObj(i -> record(random)).iterator();
                    })
                .groupByKey(PARTITIONS)
                .mapValues(Shuffle::checksum)
                .collect());
    sums.sort((a, b) -> a._1().compareTo(b._1()));
    return sums;
  }

  static Tuple2<Integer, byte[]> record(Random random) {
    byte[] value = new byte[RECORD_SIZE];
    random.nextBytes(value);
    return new Tuple2<>(random.nextInt(KEYS), value);
  }

  static long checksum(Iterable<byte[]> values) {
    long sum = 0;
    for (byte[] value : values) {
      CRC32 crc = new CRC32();
      crc.update(value);
      sum += crc.getValue();
    }
    return sum;
  }

  public static void main(String[] args) {
    int megabytes = Integer.parseInt(args[1]);
    List<Tuple2<Integer, Long>> shuffled;
    double seconds;

    try (JavaSparkContext spark = new JavaSparkContext(args[0], "shuffle", new SparkConf())) {
      long started = System.nanoTime();
      shuffled = group(spark, megabytes);
      seconds = (System.nanoTime() - started) / 1e9;
    }
    try (JavaSparkContext spark = new JavaSparkContext("local", "shuffle", new SparkConf())) {
      if (shuffled.size() != KEYS || !shuffled.equals(group(spark, megabytes))) {
        throw new IllegalStateException("the cluster's result differs from the local one");
      }
    }
    System.out.printf(
        "spark: shuffled %d MB in %.1f s, with the result of a local run%n", megabytes, seconds);
  }
}
