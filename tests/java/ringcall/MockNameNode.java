package ringcall;

import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.protocol.ClientProtocol;
import org.apache.hadoop.hdfs.protocol.proto.AclProtos.FsPermissionProto;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.ClientNamenodeProtocol;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.CreateResponseProto;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.GetBlockLocationsResponseProto;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.GetFileInfoResponseProto;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.GetListingRequestProto;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos.GetListingResponseProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.DatanodeIDProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.DatanodeInfoProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.DirectoryListingProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.ExtendedBlockProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.HdfsFileStatusProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.LocatedBlockProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.LocatedBlocksProto;
import org.apache.hadoop.hdfs.protocol.proto.HdfsProtos.StorageTypeProto;
import org.apache.hadoop.hdfs.protocolPB.ClientNamenodeProtocolPB;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RetryCache;
import org.apache.hadoop.ipc.Server;
import org.apache.hadoop.security.SecurityUtil;
import org.apache.hadoop.security.authorize.PolicyProvider;
import org.apache.hadoop.security.authorize.Service;
import org.apache.hadoop.security.proto.SecurityProtos.TokenProto;
import org.apache.hadoop.thirdparty.protobuf.BlockingService;
import org.apache.hadoop.thirdparty.protobuf.ByteString;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.MethodDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.ServiceDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Message;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;

/**
 * {@link HadoopServer} with four methods of a NameNode and no namespace, for perf/peers. Each method
 * builds the same response as in perf/namenode, and {@code create} uses Hadoop's retry cache.
 */
public final class MockNameNode implements BlockingService {
    private static final BlockingService PROTOTYPES = ClientNamenodeProtocol.newReflectiveBlockingService(null);
    private static final List<ByteString> NAMES = IntStream.range(0, 1000)
            .mapToObj(index -> ByteString.copyFromUtf8(String.format(Locale.ROOT, "part-%05d.parquet", index)))
            .toList();

    /** The NameNode's defaults: 0.03% of the heap for the index, and ten minutes. */
    private final RetryCache retryCache = new RetryCache("MockNameNode", 0.03, TimeUnit.MINUTES.toNanos(10));

    public static void main(String[] args) throws IOException {
        HadoopServer hadoop = new HadoopServer(args);
        Configuration conf = hadoop.conf;
        SecurityUtil.login(conf, "ringcall.server.keytab.file", "ringcall.server.kerberos.principal");
        RPC.setProtocolEngine(conf, ClientNamenodeProtocolPB.class, ProtobufRpcEngine2.class);
        RPC.Server server =
                hadoop.builder.setProtocol(ClientNamenodeProtocolPB.class).setInstance(new MockNameNode()).build();
        server.refreshServiceAclWithLoadedConfiguration(conf, new PolicyProvider() {
            @Override
            public Service[] getServices() {
                return new Service[] {new Service("security.client.protocol.acl", ClientProtocol.class)};
            }
        });
        HadoopServer.serve(server);
    }

    @Override
    public Message callBlockingMethod(MethodDescriptor method, RpcController controller, Message request)
            throws ServiceException {
        return switch (method.getName()) {
            case "getFileInfo" -> GetFileInfoResponseProto.newBuilder().setFs(createFileStatus(0)).build();
            case "getBlockLocations" ->
                GetBlockLocationsResponseProto.newBuilder().setLocations(createLocatedBlocks()).build();
            case "getListing" -> createListing(((GetListingRequestProto) request).getSrc());
            case "create" -> createFile();
            default -> throw new ServiceException(method.getName() + " is not implemented");
        };
    }

    @Override
    public ServiceDescriptor getDescriptorForType() {
        return PROTOTYPES.getDescriptorForType();
    }

    @Override
    public Message getRequestPrototype(MethodDescriptor method) {
        return PROTOTYPES.getRequestPrototype(method);
    }

    @Override
    public Message getResponsePrototype(MethodDescriptor method) {
        return PROTOTYPES.getResponsePrototype(method);
    }

    private Message createFile() {
        RetryCache.CacheEntryWithPayload entry =
                RetryCache.waitForCompletion(retryCache, null, Server.getClientId(), Server.getCallId());
        if (entry != null && entry.isSuccess()) {
            return (Message) entry.getPayload();
        }
        Message response = CreateResponseProto.newBuilder().setFs(createFileStatus(0)).build();
        RetryCache.setState(entry, true, response);
        return response;
    }

    /** The last component of {@code path} is the number of entries. */
    private static Message createListing(String path) {
        int entryCount = Integer.parseInt(path.substring(path.lastIndexOf('/') + 1));
        DirectoryListingProto.Builder listing = DirectoryListingProto.newBuilder().setRemainingEntries(0);
        for (int index = 0; index < entryCount; index++) {
            listing.addPartialListing(createFileStatus(index).setPath(NAMES.get(index)));
        }
        return GetListingResponseProto.newBuilder().setDirList(listing).build();
    }

    private static HdfsFileStatusProto.Builder createFileStatus(int index) {
        return HdfsFileStatusProto.newBuilder()
                .setFileType(HdfsFileStatusProto.FileType.IS_FILE)
                .setPath(ByteString.EMPTY)
                .setLength(128 << 20)
                .setPermission(FsPermissionProto.newBuilder().setPerm(0644))
                .setOwner("alice")
                .setGroup("supergroup")
                .setModificationTime(1_700_000_000_000L + index)
                .setAccessTime(1_700_000_000_000L + index)
                .setBlockReplication(3)
                .setBlocksize(128 << 20)
                .setFileId(16_386 + index)
                .setChildrenNum(0)
                .setStoragePolicy(0)
                .setFlags(0);
    }

    private static LocatedBlocksProto.Builder createLocatedBlocks() {
        return LocatedBlocksProto.newBuilder()
                .setFileLength(128 << 20)
                .addBlocks(createBlock())
                .setUnderConstruction(false)
                .setLastBlock(createBlock())
                .setIsLastBlockComplete(true);
    }

    private static LocatedBlockProto.Builder createBlock() {
        LocatedBlockProto.Builder block = LocatedBlockProto.newBuilder()
                .setB(ExtendedBlockProto.newBuilder()
                        .setPoolId("BP-1234567890-10.0.0.1-1700000000000")
                        .setBlockId(1_073_741_825)
                        .setGenerationStamp(1001)
                        .setNumBytes(128 << 20))
                .setOffset(0)
                .setCorrupt(false)
                .setBlockToken(TokenProto.newBuilder()
                        .setIdentifier(ByteString.EMPTY)
                        .setPassword(ByteString.EMPTY)
                        .setKind("")
                        .setService(""));
        for (int index = 0; index < 3; index++) {
            block.addLocs(createDatanode(index))
                    .addIsCached(false)
                    .addStorageTypes(StorageTypeProto.DISK)
                    .addStorageIDs("DS-0b1f6c2e-7a54-4d0c-9a3e-5f2d8c7b6a41");
        }
        return block;
    }

    private static DatanodeInfoProto.Builder createDatanode(int index) {
        return DatanodeInfoProto.newBuilder()
                .setId(DatanodeIDProto.newBuilder()
                        .setIpAddr("10.0.0.17")
                        .setHostName("datanode17.example.org")
                        .setDatanodeUuid("6f1c9e0a-3b7d-4e52-8c14-2a9d5e7f0b63")
                        .setXferPort(9866 + index)
                        .setInfoPort(9864)
                        .setIpcPort(9867)
                        .setInfoSecurePort(0))
                .setCapacity(48L << 40)
                .setDfsUsed(30L << 40)
                .setRemaining(18L << 40)
                .setLastUpdate(1_700_000_000_000L)
                .setXceiverCount(12)
                .setLocation("/rack1");
    }
}
