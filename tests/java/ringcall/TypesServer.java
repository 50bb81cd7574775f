package ringcall;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import org.apache.hadoop.ipc.RPC;

/** {@link HadoopServer} with {@link Types} added. */
public final class TypesServer {
    private TypesServer() {}

    public static void main(String[] args) throws IOException {
        RPC.Server server = new HadoopServer(args).builder.build();
        Object types = Proxy.newProxyInstance(Types.class.getClassLoader(), new Class<?>[] {Types.class},
                (proxy, method, arguments) -> handleCall(method, arguments));
        server.addProtocol(RPC.RpcKind.RPC_WRITABLE, Types.class, types);
        HadoopServer.serve(server);
    }

    private static Object handleCall(Method method, Object[] arguments) throws IOException {
        return switch (method.getName()) {
            case "echo" -> arguments.length == 1 ? arguments[0] : ((String) arguments[0]).repeat((int) arguments[1]);
            case "nothing" -> null;
            case "sample" -> Types.Entry.sample();
            case "fail" -> throw new FileNotFoundException("asked to fail");
            default -> throw new UnsupportedOperationException(method.getName());
        };
    }
}
