package ringcall;

import java.io.IOException;
import java.io.OutputStream;
import java.util.Iterator;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.ProtocolSignature;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.authorize.ProxyUsers;

/**
 * Hadoop's own server on loopback, with the protocols of {@code ringcall serve}.
 *
 * <pre>HadoopServer [--port N] [--handlers N] [--readers N] [-Dkey=value]...</pre>
 *
 * It prints {@code listening on ADDR}, and exits when stdin closes. A program that needs more, such
 * as a secret manager or another protocol, adjusts {@link #builder} and calls {@link #serve}.
 */
public final class HadoopServer {
    /** Hadoop's defaults, overridden by the {@code -D} arguments. */
    public final Configuration conf = new Configuration();

    /** A builder that is configured for {@link Bench}. */
    public final RPC.Builder builder = new RPC.Builder(conf).setBindAddress("127.0.0.1").setNumHandlers(10);

    public static void main(String[] args) throws IOException {
        serve(new HadoopServer(args).builder.build());
    }

    public HadoopServer(String... args) {
        for (Iterator<String> remaining = List.of(args).iterator(); remaining.hasNext(); ) {
            String arg = remaining.next();
            switch (arg) {
                case "--port" -> builder.setPort(Integer.parseInt(remaining.next()));
                case "--handlers" -> builder.setNumHandlers(Integer.parseInt(remaining.next()));
                case "--readers" -> builder.setNumReaders(Integer.parseInt(remaining.next()));
                case "-D" -> applySetting(remaining.next());
                default -> {
                    if (!arg.startsWith("-D")) {
                        throw new IllegalArgumentException("unknown argument " + arg);
                    }
                    applySetting(arg.substring(2));
                }
            }
        }
        UserGroupInformation.setConfiguration(conf);
        ProxyUsers.refreshSuperUserGroupsConfiguration(conf);
        RPC.setProtocolEngine(conf, Bench.class, ProtobufRpcEngine2.class);
        builder.setProtocol(Bench.class).setInstance(new BenchService());
    }

    /** Adds {@link Calculator} to a server, and runs it until stdin closes. */
    @SuppressWarnings("deprecation") // the Writable engine, which is still Hadoop's default
    public static void serve(RPC.Server server) throws IOException {
        org.apache.hadoop.ipc.WritableRpcEngine.ensureInitialized();
        server.addProtocol(RPC.RpcKind.RPC_WRITABLE, Calculator.class, new Arithmetic());
        server.start();
        System.out.println("listening on 127.0.0.1:" + server.getListenerAddress().getPort());
        System.in.transferTo(OutputStream.nullOutputStream());
        System.exit(0);
    }

    private void applySetting(String setting) {
        String[] parts = setting.split("=", 2);
        if (parts.length != 2) {
            throw new IllegalArgumentException("expected key=value, not " + setting);
        }
        conf.set(parts[0], parts[1]);
    }

    private static final class Arithmetic implements Calculator {
        @Override
        public int add(int a, int b) {
            return a + b;
        }

        @Override
        public int sub(int a, int b) {
            return a - b;
        }

        @Override
        public long getProtocolVersion(String protocol, long clientVersion) {
            return versionID;
        }

        @Override
        public ProtocolSignature getProtocolSignature(String protocol, long clientVersion, int fingerprint)
                throws IOException {
            return ProtocolSignature.getProtocolSignature(this, protocol, clientVersion, fingerprint);
        }
    }
}
