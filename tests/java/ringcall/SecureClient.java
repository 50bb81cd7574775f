package ringcall;

import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.SecretManager.InvalidToken;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.thirdparty.protobuf.ByteString;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;

/**
 * Hadoop's client with a keytab login, under ringcall's keys. It throws at the first failed check.
 *
 * <pre>SecureClient [-Dkey=value]... [LEVEL=PORT | hdfs://HOST:PORT]...</pre>
 *
 * At a port it calls {@link Bench} as the principal, as its proxy for carol, and with the tokens of
 * {@code -Dtoken.file}. At a NameNode it gets, uses, renews and cancels a delegation token.
 */
public final class SecureClient {
    private SecureClient() {}

    public static void main(String[] args) throws Exception {
        String[] settings = Arrays.stream(args).filter(arg -> arg.startsWith("-D")).toArray(String[]::new);
        Configuration conf = new HadoopServer(settings).conf;
        conf.setInt("ipc.client.connect.max.retries.on.sasl", 0);
        UserGroupInformation principal = UserGroupInformation.loginUserFromKeytabAndReturnUGI(
                conf.get("ringcall.client.kerberos.principal"), conf.get("ringcall.client.keytab.file"));
        for (String target : List.of(args).subList(settings.length, args.length)) {
            if (target.startsWith("hdfs://")) {
                useDelegationToken(URI.create(target), principal, conf);
                continue;
            }
            String[] parts = target.split("=");
            conf.set("hadoop.rpc.protection", parts[0]);
            InetSocketAddress address = new InetSocketAddress("127.0.0.1", Integer.parseInt(parts[1]));
            UserGroupInformation holder = UserGroupInformation.createRemoteUser("holder");
            holder.addCredentials(Credentials.readTokenStorageFile(new File(conf.get("token.file")), conf));
            for (var user : List.of(principal, UserGroupInformation.createProxyUser("carol", principal), holder)) {
                echo(address, user, conf);
            }
        }
        System.exit(0);
    }

    private static void echo(InetSocketAddress address, UserGroupInformation user, Configuration conf)
            throws Exception {
        RPC.setProtocolEngine(conf, Bench.class, ProtobufRpcEngine2.class);
        Bench bench = RPC.getProxy(Bench.class, 1, address, user, conf, NetUtils.getDefaultSocketFactory(conf));
        for (int size : new int[] {64, 1 << 20, 0}) {
            byte[] bytes = new byte[size];
            new Random(size).nextBytes(bytes);
            BytesValue message = BytesValue.of(ByteString.copyFrom(bytes));
            assertTrue(bench.echo(null, message).equals(message), "the echo differs");
        }
    }

    private static void useDelegationToken(URI namenode, UserGroupInformation principal, Configuration conf)
            throws Exception {
        String name = principal.getShortUserName();
        Token<?> token = runAs(principal, () -> FileSystem.get(namenode, conf).getDelegationToken(name));
        Path path = new Path("/by-token");
        String owner = runAs(createUserWithToken(token), () -> {
            FileSystem fs = FileSystem.get(namenode, conf);
            fs.mkdirs(path);
            try {
                fs.getDelegationToken(name);
            } catch (IOException expected) {
                return fs.getFileStatus(path).getOwner();
            }
            throw new AssertionError("a token-authenticated user obtained another token");
        });
        assertTrue(owner.equals(name), "the directory belongs to " + owner);
        assertTrue(runAs(principal, () -> token.renew(conf)) > System.currentTimeMillis(), "the renewed expiry time is in the past");
        runAs(principal, () -> {
            token.cancel(conf);
            return null;
        });
        try {
            runAs(createUserWithToken(token), () -> FileSystem.get(namenode, conf).getFileStatus(path));
            throw new AssertionError("a cancelled token was accepted");
        } catch (IOException error) {
            assertTrue(error.toString().contains(InvalidToken.class.getName()), error.toString());
        }
    }

    private static UserGroupInformation createUserWithToken(Token<?> token) {
        UserGroupInformation holder = UserGroupInformation.createRemoteUser("holder");
        holder.addToken(token);
        return holder;
    }

    private static <T> T runAs(UserGroupInformation user, PrivilegedExceptionAction<T> action) throws Exception {
        return user.doAs(action);
    }

    private static void assertTrue(boolean condition, String message) {
        if (!condition) {
            throw new AssertionError(message);
        }
    }
}
