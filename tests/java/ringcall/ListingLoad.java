package ringcall;

import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.GetListingRequestProto;
import org.apache.hadoop.hdfs.protocolPB.ClientNamenodeProtocolPB;
import org.apache.hadoop.thirdparty.protobuf.ByteString;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;

/** {@link ProxyLoad}, where each call lists a directory of {@code --size} entries on a {@link MockNameNode}. */
public final class ListingLoad {
    private ListingLoad() { }

    public static void main(String[] args) throws IOException, ServiceException {
        Map<String, String> options = ProxyLoad.parseOptions(args);
        ClientNamenodeProtocolPB proxy = ProxyLoad.createProxy(ClientNamenodeProtocolPB.class, args[0]);
        int expectedCount = Integer.parseInt(options.get("--size"));
        GetListingRequestProto request = GetListingRequestProto.newBuilder()
                .setSrc("/warehouse/events/" + expectedCount)
                .setStartAfter(ByteString.EMPTY)
                .setNeedLocation(false)
                .build();
        ProxyLoad.runLoad(options, () -> {
            int entryCount = proxy.getListing(null, request).getDirList().getPartialListingCount();
            if (entryCount != expectedCount) {
                throw new IllegalStateException("a listing has " + entryCount + " entries");
            }
        });
    }
}
