package ringcall;

import java.lang.reflect.Method;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.protocolPB.ClientNamenodeProtocolPB;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RpcClientUtil;
import org.apache.hadoop.net.NetUtils;

/** {@code NameNodeMethods ADDR} prints whether a server supports each method of HDFS's ClientProtocol. */
public final class NameNodeMethods {
    public static void main(String[] args) throws Exception {
        var protocol = ClientNamenodeProtocolPB.class;
        var conf = new Configuration();
        RPC.setProtocolEngine(conf, protocol, ProtobufRpcEngine2.class);
        Object proxy = RPC.getProxy(protocol, 1, NetUtils.createSocketAddr(args[0]), conf);
        var kind = RPC.RpcKind.RPC_PROTOCOL_BUFFER;
        for (String name : Arrays.stream(protocol.getMethods()).map(Method::getName).toList()) {
            System.out.println(name + " " + RpcClientUtil.isMethodSupported(proxy, protocol, kind, 1, name));
        }
        RPC.stopProxy(proxy);
    }
}
