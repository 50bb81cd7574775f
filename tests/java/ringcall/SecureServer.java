package ringcall;

import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.Credentials.SerializedFormat;
import org.apache.hadoop.security.SecurityUtil;
import org.apache.hadoop.security.token.Token;

/**
 * {@link HadoopServer} with a Kerberos login and a secret manager, under ringcall's keys.
 *
 * <p>It writes a token of bob's to the file that {@code -Dtoken.file} names, and the same in the
 * protobuf format to that name with {@code .protobuf} added.
 */
public final class SecureServer {
    private SecureServer() {}

    public static void main(String[] args) throws IOException {
        HadoopServer hadoop = new HadoopServer(args);
        SecurityUtil.login(hadoop.conf, "ringcall.server.keytab.file", "ringcall.server.kerberos.principal");
        Tokens.Manager manager = new Tokens.Manager();
        manager.startThreads();
        RPC.Server server = hadoop.builder.setSecretManager(manager).build();

        Token<Tokens.Identifier> token = new Token<>(new Tokens.Identifier("bob"), manager);
        SecurityUtil.setTokenService(token, server.getListenerAddress());
        Credentials credentials = new Credentials();
        credentials.addToken(new Text("bench"), token);
        credentials.addSecretKey(new Text("unrelated"), new byte[] {1, 2, 3});
        String file = hadoop.conf.get("token.file");
        write(credentials, file, SerializedFormat.WRITABLE);
        write(credentials, file + ".protobuf", SerializedFormat.PROTOBUF);
        HadoopServer.serve(server);
    }

    private static void write(Credentials credentials, String file, SerializedFormat format) throws IOException {
        try (DataOutputStream out = new DataOutputStream(new FileOutputStream(file))) {
            credentials.writeTokenStorageToStream(out, format);
        }
    }
}
