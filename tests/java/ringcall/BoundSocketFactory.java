package ringcall;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import org.apache.hadoop.conf.Configurable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.net.StandardSocketFactory;

/** Makes Hadoop's client connect from the address in {@link #SOURCE_KEY}, such as 127.0.0.2. */
public final class BoundSocketFactory extends StandardSocketFactory implements Configurable {
    public static final String SOURCE_KEY = "test.source.address";

    private Configuration conf;

    @Override
    public Socket createSocket() throws IOException {
        Socket socket = super.createSocket();
        socket.bind(new InetSocketAddress(conf.get(SOURCE_KEY), 0));
        return socket;
    }

    @Override
    public void setConf(Configuration conf) {
        this.conf = conf;
    }

    @Override
    public Configuration getConf() {
        return conf;
    }

    /** Hadoop shares one client, with the first caller's configuration, among equal factories. */
    @Override
    public boolean equals(Object other) {
        return this == other;
    }

    @Override
    public int hashCode() {
        return System.identityHashCode(this);
    }
}
