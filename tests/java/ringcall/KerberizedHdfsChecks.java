package ringcall;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URI;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.security.token.delegation.DelegationTokenIdentifier;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;

/**
 * Checks which callers a Kerberized HDFS admits. It prints each failed check, and then exits with 1.
 *
 * <pre>KerberizedHdfsChecks KEYTAB_DIRECTORY NAMENODE_ADDRESS [LEVEL hdfs://HOST:PORT/DIRECTORY]...</pre>
 *
 * Each URI is the NameNode or a gateway in front of it, and LEVEL is its {@code hadoop.rpc.protection}.
 * tests/cluster/kerberos.rs has the proxy rules and ACLs that the checks expect.
 */
public final class KerberizedHdfsChecks {
    private static final String ALLOWED_HOST = "127.0.0.1";
    private static final String NON_PROXY_HOST = "127.0.0.2";
    private static final String BLOCKED_HOST = "127.0.0.3";
    private static final String UNAUTHORIZED = "AuthorizationException";
    /** Copies of it do not parse Hadoop's default files again. */
    private static final Configuration DEFAULTS = new HdfsConfiguration();

    private static boolean hasFailed;

    private final String keytabDirectory;
    private final URI namenode;
    private final String level;
    private final URI target;
    private final UserGroupInformation alice;
    private final UserGroupInformation bob;

    public static void main(String[] args) throws Exception {
        DEFAULTS.setInt("dfs.replication", 1);
        UserGroupInformation.setConfiguration(createConfiguration("authentication", ALLOWED_HOST));
        for (int index = 2; index < args.length; index += 2) {
            System.out.println("checking " + args[index + 1] + " at " + args[index]);
            var checks = new KerberizedHdfsChecks(args[0], args[1], args[index], URI.create(args[index + 1]));
            checks.checkKerberosUsers();
            checks.checkProxyUsers();
            checks.checkTokenLifecycle();
            checks.checkForgedTokens();
            checks.checkTokensOfOtherOrigins();
        }
        Runtime.getRuntime().halt(hasFailed ? 1 : 0);
    }

    private KerberizedHdfsChecks(String keytabDirectory, String namenode, String level, URI target)
            throws IOException {
        this.keytabDirectory = keytabDirectory;
        this.namenode = URI.create("hdfs://" + namenode);
        this.level = level;
        this.target = target;
        alice = logIn("alice");
        bob = logIn("bob");
    }

    private void checkKerberosUsers() throws Exception {
        writeAndReadFile(alice, "kerberos", "alice");
        callFrom(NON_PROXY_HOST, alice);
        expectFailure("alice from a blocked host", UNAUTHORIZED, () -> callFrom(BLOCKED_HOST, alice));
        Path denied = new Path(target + "-kerberos/denied");
        expectFailure("bob in alice's directory", "Permission denied", () -> openFileSystem(bob).mkdirs(denied));
    }

    private void checkProxyUsers() throws Exception {
        writeAndReadFile(impersonate("carol", bob), "proxy", "carol");
        expectFailure("hdfs via bob", UNAUTHORIZED, () -> callFrom(ALLOWED_HOST, impersonate("hdfs", bob)));
        expectFailure("carol via alice", UNAUTHORIZED, () -> callFrom(ALLOWED_HOST, impersonate("carol", alice)));
        expectFailure("bob from another host", UNAUTHORIZED, () -> callFrom(NON_PROXY_HOST, impersonate("carol", bob)));
        expectFailure("a blocked user", UNAUTHORIZED, () -> callFrom(ALLOWED_HOST, impersonate("blocked", bob)));
    }

    private void checkTokenLifecycle() throws Exception {
        Token<?> token = openFileSystem(alice).getDelegationToken("bob");
        UserGroupInformation holder = createHolder(token);
        writeAndReadFile(holder, "token", "alice");
        expectFailure("a token from a blocked host", UNAUTHORIZED, () -> callFrom(BLOCKED_HOST, holder));
        expectFailure("a fetch with a token", "can be issued only with kerberos",
                () -> openFileSystem(holder).getDelegationToken("alice"));

        expectFailure("a renewal with a token", "can be renewed only with kerberos", () -> renewToken(holder, token));
        expectFailure("a renewal by the owner", "tries to renew a token", () -> renewToken(alice, token));
        expectTrue(renewToken(bob, token) > System.currentTimeMillis(), "the renewed token has expired");

        expectFailure("a cancellation by a third user", "not authorized to cancel",
                () -> cancelToken(impersonate("carol", bob), token));
        callFrom(ALLOWED_HOST, createHolder(token));
        cancelToken(alice, token);
        expectFailure("a cancelled token", "InvalidToken", () -> callFrom(ALLOWED_HOST, createHolder(token)));
    }

    private void checkForgedTokens() throws Exception {
        Token<?> token = openFileSystem(alice).getDelegationToken("bob");
        // A connection that this token opened must not authenticate the forged ones.
        callFrom(ALLOWED_HOST, createHolder(token));

        Token<?> wrongPassword = token.copyToken();
        wrongPassword.setPassword(new byte[token.getPassword().length]);
        expectFailure("a wrong password", "DIGEST-MD5", () -> callFrom(ALLOWED_HOST, createHolder(wrongPassword)));

        var identifier = (DelegationTokenIdentifier) token.decodeIdentifier();
        identifier.setOwner(new Text("hdfs"));
        Token<?> wrongOwner = token.copyToken();
        wrongOwner.setID(identifier.getBytes());
        expectFailure("a changed owner", "InvalidToken", () -> callFrom(ALLOWED_HOST, createHolder(wrongOwner)));
    }

    private void checkTokensOfOtherOrigins() throws Exception {
        Token<?> proxied = openFileSystem(impersonate("carol", bob)).getDelegationToken("bob");
        writeAndReadFile(createHolder(proxied), "proxy-token", "carol");

        Token<?> direct = openFileSystem(alice, namenode, ALLOWED_HOST).getDelegationToken("bob");
        direct.setService(proxied.getService());
        writeAndReadFile(createHolder(direct), "direct-token", "alice");
        renewToken(bob, direct);
        cancelToken(alice, direct);
    }

    private void writeAndReadFile(UserGroupInformation user, String suffix, String expectedOwner) throws Exception {
        Path path = new Path(target + "-" + suffix + "/file");
        byte[] contents = new byte[100_000];
        new Random(1).nextBytes(contents);
        FileSystem fs = openFileSystem(user);
        fs.mkdirs(path.getParent());
        try (OutputStream output = fs.create(path, false)) {
            output.write(contents);
        }
        try (InputStream input = fs.open(path)) {
            expectTrue(Arrays.equals(input.readAllBytes(), contents), path + " has other contents");
        }
        String owner = fs.getFileStatus(path).getOwner();
        expectTrue(owner.equals(expectedOwner), path + " belongs to " + owner);

        // This request and its response exceed SASL's buffer of 64 KiB.
        Path longPath = new Path("/" + "x".repeat(100_000));
        expectFailure("a long path", longPath.getName(), () -> fs.getContentSummary(longPath));
    }

    private Object callFrom(String sourceAddress, UserGroupInformation user) throws Exception {
        return openFileSystem(user, target, sourceAddress).getFileStatus(new Path("/"));
    }

    private long renewToken(UserGroupInformation user, Token<?> token) throws Exception {
        return runAs(user, () -> token.renew(createConfiguration(level, ALLOWED_HOST)));
    }

    private Object cancelToken(UserGroupInformation user, Token<?> token) throws Exception {
        return runAs(user, () -> {
            token.cancel(createConfiguration(level, ALLOWED_HOST));
            return null;
        });
    }

    private FileSystem openFileSystem(UserGroupInformation user) throws Exception {
        return openFileSystem(user, target, ALLOWED_HOST);
    }

    /** Returns a client with a connection of its own. */
    private FileSystem openFileSystem(UserGroupInformation user, URI uri, String sourceAddress) throws Exception {
        return runAs(user, () -> FileSystem.newInstance(uri, createConfiguration(level, sourceAddress)));
    }

    private UserGroupInformation logIn(String name) throws IOException {
        return UserGroupInformation.loginUserFromKeytabAndReturnUGI(name, keytabDirectory + "/" + name + ".keytab");
    }

    private static Configuration createConfiguration(String level, String sourceAddress) {
        Configuration conf = new Configuration(DEFAULTS);
        conf.set("hadoop.security.authentication", "kerberos");
        conf.set("hadoop.rpc.protection", level);
        conf.set("dfs.namenode.kerberos.principal.pattern", "{hdfs,ringcall}/localhost@RING.TEST");
        conf.setInt("ipc.client.connect.max.retries.on.sasl", 0);
        conf.set("hadoop.rpc.socket.factory.class.default", BoundSocketFactory.class.getName());
        conf.set(BoundSocketFactory.SOURCE_KEY, sourceAddress);
        return conf;
    }

    private static UserGroupInformation impersonate(String name, UserGroupInformation realUser) {
        return UserGroupInformation.createProxyUser(name, realUser);
    }

    private static UserGroupInformation createHolder(Token<?> token) {
        UserGroupInformation holder = UserGroupInformation.createRemoteUser("holder");
        holder.addToken(token);
        return holder;
    }

    private static <T> T runAs(UserGroupInformation user, PrivilegedExceptionAction<T> action) throws Exception {
        return user.doAs(action);
    }

    private static void expectFailure(String description, String expectedText, PrivilegedExceptionAction<?> action)
            throws Exception {
        try {
            action.run();
            expectTrue(false, description + " was accepted");
        } catch (IOException error) {
            expectTrue(error.toString().contains(expectedText), description + " failed with " + error);
        }
    }

    private static void expectTrue(boolean condition, String message) {
        if (!condition) {
            System.out.println("FAILED: " + message);
            hasFailed = true;
        }
    }
}
