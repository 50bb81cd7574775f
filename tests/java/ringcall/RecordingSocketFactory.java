package ringcall;

import java.io.ByteArrayOutputStream;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.SocketFactory;

/** Records the connections of Hadoop's client and the bytes that it sends. */
final class RecordingSocketFactory extends SocketFactory {
    private static final int PREAMBLE_BYTES = 7;
    private static final int MAX_RECORDED_BYTES = 1 << 20;

    private final AtomicInteger connectionCount = new AtomicInteger();
    private final ByteArrayOutputStream sent = new ByteArrayOutputStream();

    int getConnectionCount() {
        return connectionCount.get();
    }

    boolean hasRequestedSasl() {
        return sent.toByteArray()[PREAMBLE_BYTES - 1] == -33;
    }

    /** Counts the frames sent so far, on a single connection with little traffic. */
    int countFrames() {
        ByteBuffer bytes = ByteBuffer.wrap(sent.toByteArray());
        int frameCount = 0;
        for (int offset = PREAMBLE_BYTES; offset + 4 <= bytes.limit(); offset += 4 + bytes.getInt(offset)) {
            frameCount++;
        }
        return frameCount;
    }

    @Override
    public Socket createSocket() {
        connectionCount.incrementAndGet();
        return new Socket() {
            @Override
            public OutputStream getOutputStream() throws IOException {
                return new FilterOutputStream(super.getOutputStream()) {
                    @Override
                    public void write(byte[] bytes, int start, int length) throws IOException {
                        out.write(bytes, start, length);
                        if (sent.size() < MAX_RECORDED_BYTES) {
                            sent.write(bytes, start, length);
                        }
                    }
                };
            }
        };
    }

    // Hadoop connects its sockets itself, and calls none of these.

    @Override
    public Socket createSocket(String host, int port) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Socket createSocket(String host, int port, InetAddress local, int localPort) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Socket createSocket(InetAddress host, int port) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Socket createSocket(InetAddress host, int port, InetAddress local, int localPort) {
        throw new UnsupportedOperationException();
    }
}
