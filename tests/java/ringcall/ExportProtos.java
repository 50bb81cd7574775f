package ringcall;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileOptions;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.Descriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.EnumDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FieldDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;

/**
 * {@code ExportProtos DIRECTORY CLASS...} rebuilds the .proto files behind Hadoop's generated classes,
 * and those that they import. It writes no syntax line.
 */
public final class ExportProtos {
    private final StringBuilder text = new StringBuilder();

    public static void main(String[] args) throws Exception {
        for (int i = 1; i < args.length; i++) {
            Object file = Class.forName(args[i]).getMethod("getDescriptor").invoke(null);
            new ExportProtos().export((FileDescriptor) file, Path.of(args[0]));
        }
    }

    private void export(FileDescriptor file, Path outputDirectory) throws IOException {
        FileOptions options = file.getOptions();
        writeLine("option java_package = \"%s\";", options.getJavaPackage());
        writeLine("option java_outer_classname = \"%s\";", options.getJavaOuterClassname());
        writeLine("option java_generic_services = %s;", options.getJavaGenericServices());
        writeLine("package %s;", file.getPackage());
        for (FileDescriptor imported : file.getDependencies()) {
            writeLine("import \"%s\";", imported.getName());
            new ExportProtos().export(imported, outputDirectory);
        }
        file.getEnumTypes().forEach(this::writeEnum);
        file.getMessageTypes().forEach(this::writeMessage);
        for (var service : file.getServices()) {
            writeLine("service %s {", service.getName());
            for (var method : service.getMethods()) {
                String request = method.getInputType().getFullName();
                String response = method.getOutputType().getFullName();
                writeLine("rpc %s(.%s) returns (.%s);", method.getName(), request, response);
            }
            writeLine("}");
        }
        Path path = outputDirectory.resolve(file.getName());
        Files.createDirectories(path.getParent());
        Files.writeString(path, text);
    }

    private void writeMessage(Descriptor message) {
        writeLine("message %s {", message.getName());
        message.getEnumTypes().forEach(this::writeEnum);
        message.getNestedTypes().forEach(this::writeMessage);
        message.getFields().forEach(this::writeField);
        writeLine("}");
    }

    private void writeField(FieldDescriptor field) {
        String label = field.isRequired() ? "required" : field.isRepeated() ? "repeated" : "optional";
        String type = field.toProto().hasTypeName()
                ? field.toProto().getTypeName()
                : field.getType().name().toLowerCase(Locale.ROOT);
        String options = field.isPacked() ? " [packed = true]" : "";
        if (field.hasDefaultValue()) {
            String quote = type.equals("string") || type.equals("bytes") ? "\"" : "";
            options = " [default = " + quote + field.toProto().getDefaultValue() + quote + "]";
        }
        writeLine("%s %s %s = %d%s;", label, type, field.getName(), field.getNumber(), options);
    }

    private void writeEnum(EnumDescriptor enumeration) {
        writeLine("enum %s {", enumeration.getName());
        enumeration.getValues().forEach(value -> writeLine("%s = %d;", value.getName(), value.getNumber()));
        writeLine("}");
    }

    private void writeLine(String format, Object... values) {
        text.append(String.format(Locale.ROOT, format, values)).append('\n');
    }
}
