package ringcall;

import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAAdmin;
import org.apache.hadoop.ha.HAServiceTarget;
import org.apache.hadoop.ha.NodeFencer;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.util.ToolRunner;

/** Hadoop's {@code haadmin}, with a server's address in place of its id. */
public final class HaAdmin extends HAAdmin {
    public static void main(String[] args) throws Exception {
        System.exit(ToolRunner.run(new Configuration(), new HaAdmin(), args));
    }

    @Override
    protected HAServiceTarget resolveTarget(String address) {
        return new HAServiceTarget() {
            @Override
            public InetSocketAddress getAddress() {
                return NetUtils.createSocketAddr(address);
            }

            @Override
            public InetSocketAddress getZKFCAddress() {
                return null;
            }

            @Override
            public NodeFencer getFencer() {
                return null;
            }

            @Override
            public void checkFencingConfigured() {}
        };
    }
}
