package ringcall;

import java.io.IOException;
import java.io.OutputStream;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.CallerContext;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.ProtocolInfo;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.thirdparty.protobuf.ByteString;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;
import org.apache.hadoop.thirdparty.protobuf.Message;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;
import org.apache.hadoop.thirdparty.protobuf.UInt32Value;

/**
 * Checks a server of {@link Bench} with Hadoop's own client.
 *
 * <pre>ClientChecks ADDR CHECK...</pre>
 *
 * A check is the name of a public method here. Each successful check prints {@code passed CHECK}.
 */
public final class ClientChecks {
    private static final String IPC = "org.apache.hadoop.ipc.";
    private static final BytesValue HELLO = encodeText("hello");

    private final InetSocketAddress address;
    private final Configuration conf = new Configuration(false);
    private final RecordingSocketFactory sockets = new RecordingSocketFactory();
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private UserGroupInformation user = UserGroupInformation.createRemoteUser("alice");

    public static void main(String[] args) {
        try {
            for (String check : List.of(args).subList(1, args.length)) {
                ClientChecks.class.getMethod(check).invoke(new ClientChecks(args[0]));
                System.out.println("passed " + check);
            }
        } catch (ReflectiveOperationException failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private ClientChecks(String address) {
        this.address = NetUtils.createSocketAddr(address);
        // The client must keep its connection between calls, even on an overloaded machine.
        conf.setInt("ipc.client.connection.maxidletime", 600_000);
    }

    public void checkSizes() throws Exception {
        Bench bench = createProxy(Bench.class);
        // Sizes around the boundaries of varint lengths and of common buffer sizes.
        for (int size : new int[] {0, 1, 125, 126, 127, 128, 16_383, 16_384, 65_537, 1 << 20, 32 << 20}) {
            BytesValue message = createRandomMessage(size, size);
            for (int methodIndex = 0; methodIndex < 3; methodIndex++) {
                expect(echo(bench, methodIndex, message).equals(message), size + " bytes back from echo " + methodIndex);
            }
        }
        expectOneConnection();
    }

    public void checkThreads() throws Exception {
        Bench bench = createProxy(Bench.class);
        List<Callable<Void>> callers = new ArrayList<>();
        for (int thread = 0; thread < 32; thread++) {
            Random random = new Random(thread);
            callers.add(() -> {
                for (int call = 0; call < 100; call++) {
                    BytesValue message = createRandomMessage(random.nextLong(), random.nextInt(1 << random.nextInt(18)));
                    expect(echo(bench, call % 3, message).equals(message), "each caller's own reply");
                }
                return null;
            });
        }
        for (Future<Void> caller : threads.invokeAll(callers)) {
            caller.get();
        }
        expectOneConnection();
    }

    public void checkOutOfOrderResponses() throws Exception {
        Bench bench = createProxy(Bench.class);
        bench.echo(null, HELLO);
        int initialFrameCount = sockets.countFrames();
        // This is the longest sleep that the server accepts. The check does not wait for its end.
        Future<UInt32Value> sleep = threads.submit(() -> bench.sleep(null, UInt32Value.of(10_000_000)));
        while (sockets.countFrames() == initialFrameCount && !sleep.isDone()) {
            Thread.sleep(1);
        }
        // If responses were in order, the sleep's thread would finish during these round trips.
        for (int call = 0; call < 20; call++) {
            expect(bench.echo(null, HELLO).equals(HELLO), "an echo during the sleep");
        }
        expect(!sleep.isDone(), "the echoes to complete before the earlier sleep");
        expectOneConnection();
    }

    public void checkPings() throws Exception {
        conf.setInt("ipc.ping.interval", 20);
        Bench bench = createProxy(Bench.class);
        bench.echo(null, HELLO);
        for (int pingCount = 0; pingCount < 3; ) {
            int initialFrameCount = sockets.countFrames();
            bench.sleep(null, UInt32Value.of(200_000));
            pingCount += sockets.countFrames() - initialFrameCount - 1;
        }
        expect(bench.echo(null, HELLO).equals(HELLO), "an echo after pings");
        expectOneConnection();
    }

    public void printCallMetadata() throws Exception {
        CallerContext.setCurrent(new CallerContext.Builder("job-1").setSignature(new byte[] {1, 2}).build());
        System.out.println(createProxy(Bench.class).echo(null, HELLO).getValue().toStringUtf8());
        CallerContext.setCurrent(null);
    }

    public void checkTokenFallback() throws Exception {
        user.addToken(new Token<>(new byte[] {1}, new byte[] {2}, new Text("kind"), new Text("elsewhere")));
        expect(createProxy(Bench.class).echo(null, HELLO).equals(HELLO), "an echo after SASL");
        expect(sockets.hasRequestedSasl(), "the client to request SASL");
        expectOneConnection();
    }

    public void checkCallErrors() throws Exception {
        MismatchedBench bench = createProxy(MismatchedBench.class);
        String text = "disk \"ä\" is full 😀";
        String reported = expectError("ERROR_APPLICATION", "java.io.IOException", () -> bench.fail(null, encodeText(text)));
        expect(reported.lines().findFirst().orElseThrow().equals(text), "the handler's text, not " + reported);

        UInt32Value tooLong = UInt32Value.of(10_000_001);
        expectError("ERROR_APPLICATION", "java.lang.IllegalArgumentException", () -> bench.sleep(null, tooLong));
        expectError("ERROR_APPLICATION", "java.lang.IllegalArgumentException", () -> bench.spin(null, tooLong));
        expectError("ERROR_NO_SUCH_METHOD", IPC + "RpcNoSuchMethodException", () -> bench.missing(null, HELLO));
        expectError(
                "ERROR_APPLICATION",
                "org.apache.hadoop.thirdparty.protobuf.InvalidProtocolBufferException",
                () -> bench.echo(null, createMalformedMessage()));

        expect(bench.echo(null, HELLO).equals(HELLO), "an echo after errors");
        expectOneConnection();
    }

    public void checkProtocolErrors() throws Exception {
        expectError(
                "ERROR_NO_SUCH_PROTOCOL",
                IPC + "RpcNoSuchProtocolException",
                () -> createProxy(Missing.class).echo(null, HELLO));
        expectError(
                "ERROR_RPC_VERSION_MISMATCH", IPC + "RPC$VersionMismatch", () -> createProxy(Newer.class).echo(null, HELLO));
        expectError(
                "ERROR_RPC_SERVER",
                IPC + "RpcServerException",
                () -> RPC.getProxy(MissingWritable.class, 1, address, user, conf, sockets).get());
    }

    public void checkImpersonation() throws Exception {
        user = UserGroupInformation.createProxyUser("mallory", user);
        expectError(
                "FATAL_UNAUTHORIZED",
                "org.apache.hadoop.security.authorize.AuthorizationException",
                () -> createProxy(Bench.class).echo(null, HELLO));
    }

    /** Bench with methods that do not match the server's. */
    @ProtocolInfo(protocolName = "ringcall.Bench", protocolVersion = 1)
    public interface MismatchedBench extends Bench {
        BytesValue missing(RpcController controller, BytesValue message) throws ServiceException;

        BytesValue echo(RpcController controller, Message anything) throws ServiceException;
    }

    @ProtocolInfo(protocolName = "ringcall.Bench", protocolVersion = 2)
    public interface Newer {
        BytesValue echo(RpcController controller, BytesValue message) throws ServiceException;
    }

    @ProtocolInfo(protocolName = "ringcall.Missing", protocolVersion = 1)
    public interface Missing {
        BytesValue echo(RpcController controller, BytesValue message) throws ServiceException;
    }

    @ProtocolInfo(protocolName = "ringcall.Missing", protocolVersion = 1)
    public interface MissingWritable {
        int get() throws IOException;
    }

    private <T> T createProxy(Class<T> protocol) throws IOException {
        RPC.setProtocolEngine(conf, protocol, ProtobufRpcEngine2.class);
        return RPC.getProxy(protocol, RPC.getProtocolVersion(protocol), address, user, conf, sockets);
    }

    private static BytesValue echo(Bench bench, int methodIndex, BytesValue message) throws ServiceException {
        return switch (methodIndex) {
            case 0 -> bench.echo(null, message);
            case 1 -> bench.echoAsync(null, message);
            default -> bench.echoInline(null, message);
        };
    }

    private static BytesValue encodeText(String text) {
        return BytesValue.of(ByteString.copyFromUtf8(text));
    }

    private static BytesValue createRandomMessage(long seed, int size) {
        byte[] bytes = new byte[size];
        new Random(seed).nextBytes(bytes);
        return BytesValue.of(ByteString.copyFrom(bytes));
    }

    /** Returns a message whose encoding is two bytes of invalid protobuf. */
    private static Message createMalformedMessage() {
        Class<?>[] interfaces = {Message.class};
        return (Message) Proxy.newProxyInstance(Message.class.getClassLoader(), interfaces, (self, method, args) -> {
            if (method.getName().equals("getSerializedSize")) {
                return 2;
            }
            ((OutputStream) args[0]).write(new byte[] {2, -1, -1});
            return null;
        });
    }

    /** Returns the error's text. */
    private static String expectError(String code, String className, Callable<?> call) throws Exception {
        try {
            throw new AssertionError("expected " + className + ", not the result " + call.call());
        } catch (ServiceException | RemoteException thrown) {
            Throwable cause = thrown instanceof ServiceException ? thrown.getCause() : thrown;
            if (cause instanceof RemoteException remote
                    && remote.getClassName().equals(className)
                    && String.valueOf(remote.getErrorCode()).equals(code)) {
                return remote.getMessage();
            }
            throw new AssertionError("expected " + code + " " + className, thrown);
        }
    }

    private void expectOneConnection() {
        expect(sockets.getConnectionCount() == 1, "one connection, not " + sockets.getConnectionCount());
    }

    private static void expect(boolean condition, String description) {
        if (!condition) {
            throw new AssertionError("expected " + description);
        }
    }
}
