package ringcall;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.stream.LongStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.thirdparty.protobuf.ByteString;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;

/**
 * Makes one blocking echo call after another with Hadoop's own client, for perf/peers.
 *
 * <pre>ProxyLoad ADDR --qps max --depth 1 --connections 1 --size N --warmup Nms --duration Nms --out FILE</pre>
 *
 * It writes the main keys of loadgen's result file.
 */
public final class ProxyLoad {
    private static final Map<String, String> REQUIRED_OPTIONS =
            Map.of("--qps", "max", "--depth", "1", "--connections", "1");

    private ProxyLoad() { }

    /** Makes one call and validates its response. */
    interface BlockingCall {
        void run() throws ServiceException;
    }

    public static void main(String[] args) throws IOException, ServiceException {
        Map<String, String> options = parseOptions(args);
        Bench bench = createProxy(Bench.class, args[0]);
        BytesValue message = BytesValue.of(ByteString.copyFrom(new byte[Integer.parseInt(options.get("--size"))]));
        runLoad(options, () -> {
            if (!bench.echo(null, message).equals(message)) {
                throw new IllegalStateException("a reply differs from its request");
            }
        });
    }

    static Map<String, String> parseOptions(String[] args) {
        Map<String, String> options = new HashMap<>();
        for (int i = 1; i + 1 < args.length; i += 2) {
            options.put(args[i], args[i + 1]);
        }
        if (!options.entrySet().containsAll(REQUIRED_OPTIONS.entrySet())) {
            throw new IllegalArgumentException("this load needs " + REQUIRED_OPTIONS);
        }
        return options;
    }

    static <T> T createProxy(Class<T> protocol, String address) throws IOException {
        Configuration conf = new Configuration(false);
        RPC.setProtocolEngine(conf, protocol, ProtobufRpcEngine2.class);
        return RPC.getProxy(protocol, 1, NetUtils.createSocketAddr(address), conf);
    }

    /** Repeats {@code call}, writes the result file, and exits. */
    static void runLoad(Map<String, String> options, BlockingCall call) throws IOException, ServiceException {
        // Warm up in short invocations, so that the JIT compiles the whole method and not only its loop.
        long warmupEnd = System.nanoTime() + parseNanos(options.get("--warmup"));
        while (System.nanoTime() < warmupEnd) {
            measureLatencies(call, 1_000_000);
        }
        long duration = parseNanos(options.get("--duration"));
        double started = System.currentTimeMillis() / 1e3;
        long[] sorted = measureLatencies(call, duration);
        Arrays.sort(sorted);
        String result = String.format(Locale.ROOT,
                "{\"started\": %f, \"qps\": %f, \"latency_us\": {\"p50\": %f, \"p90\": %f, \"p99\": %f}}",
                started, sorted.length * 1e9 / duration,
                getQuantileMicros(sorted, 0.5), getQuantileMicros(sorted, 0.9), getQuantileMicros(sorted, 0.99));
        Files.writeString(Path.of(options.get("--out")), result);
        System.exit(0);
    }

    private static long[] measureLatencies(BlockingCall call, long nanos) throws ServiceException {
        LongStream.Builder latencies = LongStream.builder();
        long startNanos = System.nanoTime();
        for (long end = startNanos + nanos; startNanos < end; ) {
            call.run();
            long responseNanos = System.nanoTime();
            latencies.add(responseNanos - startNanos);
            startNanos = responseNanos;
        }
        return latencies.build().toArray();
    }

    private static double getQuantileMicros(long[] sorted, double quantile) {
        return sorted[(int) (quantile * sorted.length)] / 1e3;
    }

    private static long parseNanos(String millis) {
        return Long.parseLong(millis.replaceFirst("ms$", "")) * 1_000_000;
    }
}
