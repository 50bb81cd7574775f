package ringcall;

import org.apache.hadoop.ipc.ProtocolInfo;
import org.apache.hadoop.security.KerberosInfo;
import org.apache.hadoop.security.token.TokenInfo;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;
import org.apache.hadoop.thirdparty.protobuf.UInt32Value;

/** The protobuf protocol of {@code ringcall serve}, as protoc would declare it. */
@ProtocolInfo(protocolName = "ringcall.Bench", protocolVersion = 1)
@KerberosInfo(serverPrincipal = "ringcall.server.kerberos.principal")
@TokenInfo(Tokens.Selector.class)
public interface Bench {
    BytesValue echo(RpcController controller, BytesValue message) throws ServiceException;

    BytesValue echoAsync(RpcController controller, BytesValue message) throws ServiceException;

    BytesValue echoSpawned(RpcController controller, BytesValue message) throws ServiceException;

    BytesValue echoInline(RpcController controller, BytesValue message) throws ServiceException;

    UInt32Value sleep(RpcController controller, UInt32Value micros) throws ServiceException;

    UInt32Value spin(RpcController controller, UInt32Value micros) throws ServiceException;

    BytesValue fail(RpcController controller, BytesValue text) throws ServiceException;
}
