package ringcall;

import java.io.IOException;
import org.apache.hadoop.ipc.VersionedProtocol;

/** The Writable protocol of {@code ringcall serve}. */
public interface Calculator extends VersionedProtocol {
    long versionID = 1;

    int add(int a, int b) throws IOException;

    int sub(int a, int b) throws IOException;
}
