import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.ipc.ProtocolInfo;
import org.apache.hadoop.ipc.RPC;

/**
 * A store of blocks behind Hadoop's RPC, the layer through which HDFS's and YARN's daemons talk.
 *
 * <pre>Blocks serve HOST PORT, or Blocks use HOST PORT MEGABYTES</pre>
 */
public class Blocks {
  static final int BLOCK_SIZE = 1_000_000, CALLS_PER_BLOCK = 50;

  @ProtocolInfo(protocolName = "Blocks", protocolVersion = 1)
  public interface Protocol {
    void put(long id, BytesWritable block) throws IOException;

    BytesWritable take(long id) throws IOException;

    int count() throws IOException;
  }

  public static class Store implements Protocol {
    final Map<Long, BytesWritable> blocks = new ConcurrentHashMap<>();

    public void put(long id, BytesWritable block) {
      blocks.put(id, block);
    }

    public BytesWritable take(long id) {
      return blocks.remove(id);
    }

    public int count() {
      return blocks.size();
    }
  }

  static void serve(InetSocketAddress address) throws IOException {
    new RPC.Builder(new Configuration())
        .setProtocol(Protocol.class)
        .setInstance(new Store())
        .setBindAddress(address.getHostName())
        .setPort(address.getPort())
        .build()
        .start();
    System.out.println("listening");
  }

  static byte[] block(long id) {
    byte[] bytes = new byte[BLOCK_SIZE];
    new Random(id).nextBytes(bytes);
    return bytes;
  }

  static void check(boolean condition, String complaint) throws IOException {
    if (!condition) {
      throw new IOException(complaint);
    }
  }

  static void use(Protocol store, int blocks) throws IOException {
    check(store.count() == 0, "the store is not empty");
    long started = System.nanoTime();
    for (long id = 0; id < blocks; id++) {
      store.put(id, new BytesWritable(block(id)));
    }
    long stored = System.nanoTime();
    for (int call = 0; call < blocks * CALLS_PER_BLOCK; call++) {
      check(store.count() == blocks, "blocks are missing");
    }
    long counted = System.nanoTime();
    for (long id = 0; id < blocks; id++) {
      check(Arrays.equals(store.take(id).copyBytes(), block(id)), "a block came back changed");
    }
    System.out.printf(
        "hadoop: %d blocks of 1 MB came back whole: %.0f MB/s, and %.0f small calls a second%n",
        blocks,
        2e9 * blocks / (stored - started + System.nanoTime() - counted),
        1e9 * blocks * CALLS_PER_BLOCK / (counted - stored));
  }

  public static void main(String[] args) throws Exception {
    InetSocketAddress address = new InetSocketAddress(args[1], Integer.parseInt(args[2]));

    if (args[0].equals("serve")) {
      serve(address);
      Thread.currentThread().join();
    }
    Protocol store = RPC.getProxy(Protocol.class, 1, address, new Configuration());
    use(store, Integer.parseInt(args[3]));
    RPC.stopProxy(store);
  }
}
