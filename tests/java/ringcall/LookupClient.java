package ringcall;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.ProtocolInfo;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;
import org.apache.hadoop.thirdparty.protobuf.StringValue;

/** {@code LookupClient ADDR PATH...} prints the response of the README's service for each path. */
public final class LookupClient {
    private LookupClient() {}

    /** On the wire, both of the service's messages are a {@code StringValue}. */
    @ProtocolInfo(protocolName = "org.example.Lookup", protocolVersion = 1)
    public interface Lookup {
        StringValue find(RpcController controller, StringValue path) throws ServiceException;
    }

    public static void main(String[] args) throws IOException {
        Configuration conf = new Configuration();
        RPC.setProtocolEngine(conf, Lookup.class, ProtobufRpcEngine2.class);
        Lookup lookup = RPC.getProxy(Lookup.class, 1, NetUtils.createSocketAddr(args[0]), conf);
        for (int i = 1; i < args.length; i++) {
            try {
                System.out.println(lookup.find(null, StringValue.of(args[i])).getValue());
            } catch (ServiceException e) {
                System.out.println(((RemoteException) e.getCause()).getClassName());
            }
        }
        RPC.stopProxy(lookup);
    }
}
