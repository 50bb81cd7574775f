package ringcall;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.lang.reflect.Method;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.thirdparty.protobuf.BlockingService;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileDescriptorProto;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.ServiceDescriptorProto;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.DescriptorValidationException;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.MethodDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.ServiceDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Message;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;
import org.apache.hadoop.thirdparty.protobuf.UInt32Value;

/** {@link Bench} for Hadoop's server. Its descriptor is built here, so no protoc is needed. */
public final class BenchService implements BlockingService {
    private static final ServiceDescriptor DESCRIPTOR = buildDescriptor();
    private static final long MAX_MICROS = 10_000_000;

    @Override
    public Message callBlockingMethod(MethodDescriptor method, RpcController controller, Message request)
            throws ServiceException {
        switch (method.getName()) {
            case "sleep" -> sleep(parseNanos(request));
            case "spin" -> spin(parseNanos(request));
            case "fail" -> throw new ServiceException(new IOException(((BytesValue) request).getValue().toStringUtf8()));
            default -> { } // one of the echoes
        }
        return request;
    }

    @Override
    public ServiceDescriptor getDescriptorForType() {
        return DESCRIPTOR;
    }

    @Override
    public Message getRequestPrototype(MethodDescriptor method) {
        return method.getInputType() == UInt32Value.getDescriptor()
                ? UInt32Value.getDefaultInstance()
                : BytesValue.getDefaultInstance();
    }

    @Override
    public Message getResponsePrototype(MethodDescriptor method) {
        return getRequestPrototype(method);
    }

    private static void sleep(long nanos) {
        long end = System.nanoTime() + nanos;
        for (long remaining = nanos; remaining > 0; remaining = end - System.nanoTime()) {
            LockSupport.parkNanos(remaining);
        }
    }

    private static void spin(long nanos) {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + nanos;
        while (threads.getCurrentThreadCpuTime() < end) {
            Thread.onSpinWait();
        }
    }

    private static long parseNanos(Message request) {
        long micros = Integer.toUnsignedLong(((UInt32Value) request).getValue());
        if (micros > MAX_MICROS) {
            throw new IllegalArgumentException(micros + " microseconds is over the limit of 10 s");
        }
        return micros * 1000;
    }

    private static ServiceDescriptor buildDescriptor() {
        FileDescriptor wrappers = BytesValue.getDescriptor().getFile();
        ServiceDescriptorProto.Builder service = ServiceDescriptorProto.newBuilder().setName("Bench");
        for (Method method : Bench.class.getMethods()) {
            String type = "." + wrappers.getPackage() + "." + method.getReturnType().getSimpleName();
            service.addMethodBuilder().setName(method.getName()).setInputType(type).setOutputType(type);
        }
        FileDescriptorProto file = FileDescriptorProto.newBuilder()
                .setName("bench.proto")
                .addDependency(wrappers.getName())
                .addService(service)
                .build();
        try {
            return FileDescriptor.buildFrom(file, new FileDescriptor[] {wrappers}).getServices().get(0);
        } catch (DescriptorValidationException e) {
            throw new IllegalStateException(e);
        }
    }
}
