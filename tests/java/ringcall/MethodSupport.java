package ringcall;

import java.io.IOException;
import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.ProtocolInfo;
import org.apache.hadoop.ipc.ProtocolProxy;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RpcClientUtil;
import org.apache.hadoop.ipc.VersionedProtocol;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;

/**
 * {@code MethodSupport ADDR} prints the results of both of Hadoop's {@code isMethodSupported}, for a
 * server that registers these interfaces by class name but implements only some of their methods.
 */
public final class MethodSupport {
    private MethodSupport() {}

    /** The server has the two methods that take {@code int}s or arrays. */
    @ProtocolInfo(protocolName = "ringcall.Counter", protocolVersion = 2)
    public interface NewerCounter extends VersionedProtocol {
        int add(int a, int b) throws IOException;

        long add(long a, long b) throws IOException;

        void clear(String[] keys, byte[][] tokens) throws IOException;

        void reset() throws IOException;
    }

    /** The server has {@code echo}. */
    @ProtocolInfo(protocolName = "ringcall.Bench", protocolVersion = 1)
    public interface NewerBench {
        BytesValue echo(RpcController controller, BytesValue message) throws ServiceException;

        BytesValue reverse(RpcController controller, BytesValue message) throws ServiceException;
    }

    public static void main(String[] args) throws IOException {
        InetSocketAddress address = NetUtils.createSocketAddr(args[0]);
        Configuration conf = new Configuration();
        RPC.setProtocolEngine(conf, NewerBench.class, ProtobufRpcEngine2.class);

        ProtocolProxy<NewerCounter> counter = RPC.getProtocolProxy(NewerCounter.class, 2, address, conf);
        System.out.println("version " + counter.getProxy().getProtocolVersion("ringcall.Counter", 2));
        System.out.println("add(int) " + counter.isMethodSupported("add", int.class, int.class));
        System.out.println("add(long) " + counter.isMethodSupported("add", long.class, long.class));
        System.out.println("clear " + counter.isMethodSupported("clear", String[].class, byte[][].class));
        System.out.println("reset " + counter.isMethodSupported("reset"));

        for (String method : new String[] {"clear", "reset"}) {
            System.out.println("meta info: " + method + " " + RpcClientUtil.isMethodSupported(
                    counter.getProxy(), NewerCounter.class, RPC.RpcKind.RPC_WRITABLE, 2, method));
        }
        NewerBench bench = RPC.getProxy(NewerBench.class, 1, address, conf);
        for (String method : new String[] {"echo", "reverse"}) {
            System.out.println("meta info: " + method + " " + RpcClientUtil.isMethodSupported(
                    bench, NewerBench.class, RPC.RpcKind.RPC_PROTOCOL_BUFFER, 1, method));
        }
        System.exit(0);
    }
}
