fn main() -> Result<(), ringcall_build::Error> {
    ringcall_build::protos(["../tests/protobuf/shapes.proto"])
        .protocol("Modes", "Modes", 1)
        .generate()
}
