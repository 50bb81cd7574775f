package ringcall;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.io.BooleanWritable;
import org.apache.hadoop.io.ByteWritable;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.DoubleWritable;
import org.apache.hadoop.io.FloatWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.ShortWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.VIntWritable;
import org.apache.hadoop.io.VLongWritable;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.WritableUtils;
import org.apache.hadoop.ipc.VersionedProtocol;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;

/** Every form of the Writable engine. {@code tests/writable/types.rs} declares the same in Rust. */
@SuppressWarnings("deprecation") // UTF8
public interface Types extends VersionedProtocol {
    long versionID = 1;

    boolean echo(boolean value) throws IOException;

    byte echo(byte value) throws IOException;

    char echo(char value) throws IOException;

    short echo(short value) throws IOException;

    int echo(int value) throws IOException;

    long echo(long value) throws IOException;

    float echo(float value) throws IOException;

    double echo(double value) throws IOException;

    String echo(String value) throws IOException;

    Color echo(Color value) throws IOException;

    boolean[] echo(boolean[] value) throws IOException;

    byte[] echo(byte[] value) throws IOException;

    char[] echo(char[] value) throws IOException;

    short[] echo(short[] value) throws IOException;

    int[] echo(int[] value) throws IOException;

    long[] echo(long[] value) throws IOException;

    float[] echo(float[] value) throws IOException;

    double[] echo(double[] value) throws IOException;

    String[] echo(String[] value) throws IOException;

    int[][] echo(int[][] value) throws IOException;

    Text[] echo(Text[] value) throws IOException;

    Color[] echo(Color[] value) throws IOException;

    Writable echo(Writable value) throws IOException;

    Text echo(Text value) throws IOException;

    org.apache.hadoop.io.UTF8 echo(org.apache.hadoop.io.UTF8 value) throws IOException;

    BytesWritable echo(BytesWritable value) throws IOException;

    NullWritable echo(NullWritable value) throws IOException;

    BooleanWritable echo(BooleanWritable value) throws IOException;

    ByteWritable echo(ByteWritable value) throws IOException;

    ShortWritable echo(ShortWritable value) throws IOException;

    IntWritable echo(IntWritable value) throws IOException;

    LongWritable echo(LongWritable value) throws IOException;

    FloatWritable echo(FloatWritable value) throws IOException;

    DoubleWritable echo(DoubleWritable value) throws IOException;

    VIntWritable echo(VIntWritable value) throws IOException;

    VLongWritable echo(VLongWritable value) throws IOException;

    BytesValue echo(BytesValue value) throws IOException;

    BytesValue[] echo(BytesValue[] value) throws IOException;

    Entry echo(Entry value) throws IOException;

    /** Returns {@code text} repeated. */
    String echo(String text, int times) throws IOException;

    void nothing() throws IOException;

    /** Returns {@link Entry#sample}. A round trip alone would hide two swapped fields. */
    Entry sample() throws IOException;

    /** Throws a {@code FileNotFoundException}. */
    void fail() throws IOException;

    /** A Writable with each kind of field, written the way Hadoop's own classes write theirs. */
    final class Entry implements Writable {
        private String name;
        private long length;
        private int blocks;
        private Color color;
        private byte[] digest;
        private Text owner;
        private final List<Entry> children = new ArrayList<>();

        public Entry() {}

        private Entry(String name, long length, int blocks, Color color, byte[] digest, Text owner) {
            this.name = name;
            this.length = length;
            this.blocks = blocks;
            this.color = color;
            this.digest = digest;
            this.owner = owner;
        }

        static Entry sample() {
            Entry parent = new Entry("\u00e9\ud83d\ude00", 1L << 40, 300, Color.DARK_BLUE, new byte[] {1, -1}, new Text("alice"));
            parent.children.add(new Entry("", -1, -113, Color.RED, new byte[0], null));
            return parent;
        }

        @Override
        public void write(DataOutput out) throws IOException {
            Text.writeString(out, name);
            out.writeLong(length);
            WritableUtils.writeVInt(out, blocks);
            WritableUtils.writeEnum(out, color);
            out.writeInt(digest.length);
            out.write(digest);
            out.writeBoolean(owner != null);
            if (owner != null) {
                owner.write(out);
            }
            out.writeInt(children.size());
            for (Entry child : children) {
                child.write(out);
            }
        }

        @Override
        public void readFields(DataInput in) throws IOException {
            name = Text.readString(in);
            length = in.readLong();
            blocks = WritableUtils.readVInt(in);
            color = WritableUtils.readEnum(in, Color.class);
            digest = new byte[in.readInt()];
            in.readFully(digest);
            owner = in.readBoolean() ? new Text(Text.readString(in)) : null;
            for (int remaining = in.readInt(); remaining > 0; remaining--) {
                Entry child = new Entry();
                child.readFields(in);
                children.add(child);
            }
        }

        @Override
        public boolean equals(Object other) {
            return other instanceof Entry && toString().equals(other.toString());
        }

        @Override
        public int hashCode() {
            return toString().hashCode();
        }

        @Override
        public String toString() {
            return Arrays.asList(name, length, blocks, color, Arrays.toString(digest), owner, children).toString();
        }
    }
}
