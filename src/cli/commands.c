#include "cli/commands.h"

#include "cli/client.h"
#include "export/formats.h"
#include "quant/type_names.h"

#define FLAGS(...) ((const qd_flag[]){__VA_ARGS__, {}})

// clang-format off
static const qd_flag json[] = {{"json", nullptr, nullptr, "print JSON, for scripts"}, {}};

static const qd_flag remote[] = {
    {"url", "URL", nullptr, "the daemon: http://, https:// or unix:PATH (QUANTD_URL, or " QD_DEFAULT_URL ")"},
    {"token-file", "FILE", nullptr, "holds the bearer token (or set QUANTD_TOKEN)"},
    {"ca-file", "FILE", nullptr, "trust these certificates, not the system's (QUANTD_CA_FILE)"},
    {"timeout", "SECONDS", nullptr, "give up on a call, or on a file that has stalled (60)"},
    {}};

static const qd_flag writing[] = {
    {"if-version", "N", "if_version", "write only if this is the latest version; 0: if there is none"},
    {"author", "NAME", "author", "who is recorded with the version (your user name)"},
    {}};

static const qd_flag output[] = {{"output", "FILE", nullptr, "write here, not to standard output"}, {}};

/* A field that starts with a dot is in `params` beside --scale, and otherwise in `scheme`. */
static const qd_flag parameters[] = {
    {"storage", "TYPE", ".storage", QD_STORAGE_NAMES},
    {"axis", "N", ".axis", "a scale for each index along this axis"},
    {"block-shape", "N,N", ".block_shape", "a scale for each block of this shape; 0 is a whole axis"},
    {"scale", "X[,X]", "params.scales", "use these scales"},
    {"zero-point", "N[,N]", "params.zero_points", "and these zero points (0)"},
    {"storage-min", "N", "params.storage_min", "and this lowest code"},
    {"storage-max", "N", "params.storage_max", "and this highest code"},
    {"type", "TEXT", "type", "use this MLIR type, such as '!quant.uniform<i8:f32, 0.5:3>'"},
    {"model", "MODEL", "model", "send the file to the daemon, which looks each tensor up in this model"},
    {"allow-missing", nullptr, "allow_missing", "leave tensors that the model does not know as they are"},
    {"profile", "NAME", "profile", "match onnx, onnx-1.31, torch or tflite (the model's, or onnx)"},
    {}};

static const qd_flag quantizing[] = {
    {"block-size", "N", "scheme.block_size", "compute a scale for each group of N along --axis (-1)"},
    {"symmetric", nullptr, "scheme.symmetric", "compute a range that is centered on zero"},
    {"narrow-range", nullptr, "scheme.narrow_range", "give up the lowest code"},
    {"method", "NAME", "scheme.method", "how a range is computed (minmax)"},
    {"scale-dtype", "DTYPE", "scheme.scale_dtype", "round computed scales to this dtype (f32)"},
    {"nan", "error|zero", "nan", "what a NaN is (error)"},
    {"measure", nullptr, "measure", "report each tensor's ratio of signal to noise"},
    {}};

static const qd_flag converting[] = {
    {"rules", "FILE", nullptr, "a Model document that decides each tensor"},
    {"model", "MODEL", nullptr, "the same, fetched from the daemon"},
    {"storage", "TYPE", "scheme.storage", "such as i4, i8 or f8E4M3FN"},
    {"block-size", "N", "scheme.block_size", "a scale for each group of N in a row (128 below 8 bits, else the row)"},
    {"block-shape", "N,N", "scheme.block_shape", "a scale for each tile of this shape; 0 is a whole axis"},
    {"axis", "N", "scheme.axis", "a scale for each index along this axis, or the axis of the groups"},
    {"symmetric", nullptr, "scheme.symmetric", "compute a range that is centered on zero"},
    {"narrow-range", nullptr, "scheme.narrow_range", "give up the lowest code"},
    {"method", "NAME", "scheme.method", "minmax, or mse for less error (minmax)"},
    {"scale-dtype", "DTYPE", "scheme.scale_dtype", "round scales to this dtype (the tensor's)"},
    {"profile", "NAME", "profile", "match onnx, onnx-1.31, torch or tflite (the rules', or onnx)"},
    {"nan", "error|zero", "nan", "what a NaN is (error)"},
    {"format", "NAME", nullptr, "compressed-tensors (for a folder) or safetensors (for a file)"},
    {"activations", "dynamic", nullptr, "have the runtime quantize the inputs of 8-bit layers too"},
    {"dry-run", nullptr, nullptr, "list what would become of each tensor, and write nothing"},
    {}};

static const qd_flag lone_tensor[] = {
    {"dtype", "DTYPE", "dtype", "of a .bin input, or of packed codes or bf16 in a .npy"},
    {"shape", "N,N", "shape", "of a .bin input, or of packed codes in a .npy"},
    {"name", "NAME", "name", "of the tensor in a .npy or .bin input (tensor)"},
    {}};

static const qd_flag solving[] = {
    {"storage", "TYPE", "scheme.storage", QD_STORAGE_NAMES " (i8)"},
    {"method", "NAME", "scheme.method", "minmax, percentile, magnitude, entropy or mse (minmax)"},
    {"percentile", "X", "scheme.percentile", "the share of values that percentile or magnitude keeps (99.99)"},
    {"symmetric", nullptr, "scheme.symmetric", "center the range on zero"},
    {"narrow-range", nullptr, "scheme.narrow_range", "give up the lowest code"},
    {"axis", "N", "scheme.axis", "a scale for each channel that was kept along this axis"},
    {"scale-dtype", "DTYPE", "scheme.scale_dtype", "round scales to this dtype (f32)"},
    {"profile", "NAME", "profile", "match onnx, onnx-1.31, torch or tflite (a model's, or onnx)"},
    {}};

#define TENSOR_FILES "IN and OUT end in .safetensors, .npy, .json or .bin. Only --model needs a daemon."
#define REFERENCE "MODEL is NAME for the latest version, NAME@VERSION or NAME@LABEL."

const qd_command qd_commands[] = {
    {"quantize", "IN OUT", "Turn a file of real tensors into codes", qd_run_tensors, "Quantize",
     .flags = {parameters, quantizing, FLAGS({"packed", nullptr, "packed", "pack 2- and 4-bit codes"}),
               lone_tensor, json, remote},
     .details = TENSOR_FILES "\nScales are computed from the data, unless --scale, --type or --model gives them.",
     .example = "quantd quantize model.safetensors int4.safetensors --storage i4 --block-size 32 --packed"},
    {"dequantize", "IN OUT", "Turn a file of codes into real tensors", qd_run_tensors, "Dequantize",
     .flags = {parameters, FLAGS({"output-dtype", "DTYPE", "output_dtype", "f64, f32, f16 or bf16"}),
               lone_tensor, json, remote},
     .details = TENSOR_FILES "\nA .safetensors or .json file from `quantd quantize` carries its own parameters.",
     .example = "quantd dequantize int4.safetensors restored.safetensors"},
    {"fake-quantize", "IN OUT", "Quantize and dequantize a file in one pass", qd_run_tensors, "FakeQuantize",
     .flags = {parameters, quantizing, lone_tensor, json, remote},
     .details = TENSOR_FILES,
     .example = "quantd fake-quantize weights.npy rounded.npy --storage i8 --axis 0 --measure"},
    {"convert", "IN OUT", "Quantize the weights of a checkpoint", qd_run_convert, "Quantize",
     .flags = {converting, json, remote},
     .details = "IN is a safetensors file or a Hugging Face model folder. Only --model needs a daemon.\n"
                "Without rules, it quantizes the matrices but for embeddings, the output head and routers;\n"
                "without flags too, to symmetric i8 with a scale for each row.",
     .example = "quantd convert SmolLM2 SmolLM2-int4 --storage i4 --block-size 64 --symmetric"},
    {"type", "TEXT", "Check a quantized type, and print it as MLIR does", qd_run_type, "CheckType",
     .flags = {FLAGS({"shape", "N,N", "shape", "also check it against a tensor of this shape"}), json},
     .details = "With - for TEXT, the type is read from standard input. It needs no daemon.",
     .example = "quantd type '!quant.uniform<i8:f32:0, {0.5, 0.25:3}>' --shape 2,4"},

    {"models list", "", "List the models, each at its latest version", qd_run_list, "ListModels",
     .flags = {json, remote},
     .example = "quantd models list --url unix:/run/quantd/quantd.sock"},
    {"models versions", "NAME", "List a model's versions, newest first", qd_run_list, "ListVersions", {"model"},
     .flags = {json, remote},
     .example = "quantd models versions resnet"},
    {"models put", "NAME FILE", "Store a document as a model's next version", qd_run_put, "PutModel", {"model"},
     .flags = {FLAGS({"format", "NAME", nullptr, "json, text or binary (by FILE's extension)"},
                     {"profile", "NAME", "profile", "onnx, onnx-1.31, torch or tflite, over the document's"}),
               writing, json, remote},
     .details = "FILE is a Model or a QuantizationInfo; - is standard input, in JSON unless --format is given.",
     .example = "quantd models put resnet ranges.txtpb --profile tflite"},
    {"models get", "MODEL", "Print a model's document", qd_run_get, "GetModel", {"model"},
     .flags = {FLAGS({"format", "NAME", nullptr, "json, text or binary (by --output's extension, or json)"}),
               output, json, remote},
     .details = REFERENCE,
     .example = "quantd models get resnet@prod --format text"},
    {"models resolve", "MODEL TENSOR...", "Show the parameters that tensors get", qd_run_resolve, "Resolve",
     {"model", "names"},
     .flags = {FLAGS({"allow-missing", nullptr, "allow_missing", "list unknown names instead of failing"}),
               json, remote},
     .details = REFERENCE,
     .example = "quantd models resolve resnet conv1/weights conv1/Relu"},
    {"models force", "NAME [TENSOR SCALE ZERO_POINT]...", "Pin tensors to a scale and zero point", qd_run_force,
     "Force", {"model"},
     .flags = {FLAGS({"file", "FILE", nullptr, "take forced and copied parameters from a workflow of ONE's onecc"},
                     {"workflow", "NAME", nullptr, "which workflow, if the file has several"},
                     {"step", "NAME...", nullptr, "take only this step of it; may be repeated"}),
               writing, json, remote},
     .details = "All of it becomes one new version, or nothing is changed. Pins outlive later versions.\n"
                "`quantd models force NAME FILE` is short for --file FILE.",
     .example = "quantd models force resnet input 0.0078125 -1"},
    {"models unforce", "NAME TENSOR...", "Remove pins", qd_run_unforce, "Unforce", {"model", "names"},
     .flags = {writing, json, remote},
     .example = "quantd models unforce resnet input"},
    {"models diff", "MODEL [AGAINST]", "Show what changed, tensor by tensor", qd_run_diff, "Diff",
     {"model", "against"},
     .flags = {json, remote},
     .details = "AGAINST is the older side: VERSION, @LABEL or another model; by default the version before.\n"
                "Exits with 9 if the two differ.",
     .example = "quantd models diff resnet @prod"},
    {"models check", "MODEL", "Find dead entries, unresolved tensors and what a target cannot run", qd_run_check,
     "CheckModel", {"model"},
     .flags = {FLAGS({"tensors", "FILE", nullptr, "check against this safetensors file's header"},
                     {"target", "NAME", "target", "onnx, tflite, mlir or compressed-tensors"}),
               json, remote},
     .details = "Exits with 8 if there are problems.",
     .example = "quantd models check llama --tensors model.safetensors --target onnx"},
    {"models export", "MODEL", "Write a file that another tool loads", qd_run_export, "Export", {"model"},
     .flags = {FLAGS({"format", "NAME", "format", QD_EXPORT_NAMES},
                     {"encoding", "NAME", "encoding", "of a protobuf: binary, text or json (by --output, or binary)"}),
               output, remote},
     .details = REFERENCE,
     .example = "quantd models export resnet --format tflite --output ranges.binpb"},
    {"models label", "NAME LABEL VERSION", "Create or move a label", qd_run_label, "SetLabel",
     {"model", "label", "version"},
     .flags = {json, remote},
     .example = "quantd models label resnet prod 3"},
    {"models unlabel", "NAME LABEL", "Remove a label", qd_run_unlabel, "DeleteLabel", {"model", "label"},
     .flags = {json, remote},
     .example = "quantd models unlabel resnet prod"},
    {"models delete", "NAME", "Delete a model with all of its versions and labels", qd_run_delete, "DeleteModel",
     {"model"},
     .flags = {FLAGS({"if-version", "N", "if_version", "delete only if this is the latest version"}), json, remote},
     .example = "quantd models delete resnet --if-version 3"},

    {"calibrations list", "", "List the calibrations", qd_run_list_calibrations, "ListCalibrations",
     .flags = {json, remote},
     .example = "quantd calibrations list"},
    {"calibrations show", "NAME [TENSOR]...", "Show each tensor's counts and range", qd_run_show, "GetCalibration",
     {"calibration", "names"},
     .flags = {json, remote},
     .details = "With --json it prints the whole summaries, as Merge takes them.",
     .example = "quantd calibrations show resnet"},
    {"calibrations solve", "NAME [TENSOR]...", "Compute parameters from what was observed", qd_run_solve, "Solve",
     {"calibration", "names"},
     .flags = {solving, FLAGS({"model", "NAME", "model", "store them as this model's next version"}),
               writing, json, remote},
     .example = "quantd calibrations solve resnet --storage u8 --method mse --model resnet"},
    {"calibrations report", "NAME [TENSOR]...", "Write a page that shows what quantizing would cost", qd_run_report,
     "GetReport", {"calibration", "names"},
     .flags = {solving, output, remote},
     .example = "quantd calibrations report resnet --method mse --output report.html"},
    {"calibrations delete", "NAME", "Delete a calibration and its batch ids", qd_run_delete, "DeleteCalibration",
     {"calibration"},
     .flags = {json, remote},
     .example = "quantd calibrations delete resnet"},

    {"serve", "", "Run the daemon", qd_run_serve, .takes_settings = true,
     .details = "Each flag is also a variable, such as QUANTD_DATA_DIR, and a key in the file.",
     .example = "quantd serve --listen 127.0.0.1:7420 --data-dir data"},
    {"config check", "", "Check the daemon's settings without starting it", qd_run_config_check,
     .takes_settings = true,
     .example = "quantd config check --config /etc/quantd/quantd.conf"},
    {"health", "", "Exit with 0 if the daemon is ready", qd_run_health,
     .flags = {remote},
     .example = "quantd health --timeout 2"},
    {"info", "", "Show the daemon's version, kernels and limits", qd_run_info, "GetInfo",
     .flags = {json, remote},
     .example = "quantd info --json"},
    {"backup", "OUT", "Copy the store, also while the daemon runs", qd_run_backup,
     .flags = {FLAGS({"data-dir", "DIR", nullptr, "the daemon's data directory (as for serve)"},
                     {"config", "FILE", nullptr, "the daemon's settings, which name it"})},
     .details = "OUT must not exist. To restore it, copy it to quantd.db in a new, empty data directory.",
     .example = "quantd backup monday.db --data-dir /var/lib/quantd"},
    {"migrate", "", "Copy the store into PostgreSQL, whole", qd_run_migrate,
     .flags = {FLAGS({"data-dir", "DIR", nullptr, "the daemon's data directory (as for serve)"},
                     {"database", "URL", nullptr, "an empty database (as for serve)"},
                     {"config", "FILE", nullptr, "the daemon's settings, which name both"})},
     .details = "Stop the daemon first. Either everything is copied or nothing, and quantd.db stays where it is.",
     .example = "quantd migrate --data-dir /var/lib/quantd --database postgresql://quantd@db/quantd"},
    {"version", "", "Print this program's version", qd_run_version,
     .example = "quantd --version"},
    {}};
// clang-format on
