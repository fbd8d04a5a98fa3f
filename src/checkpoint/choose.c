/* Decides what becomes of each tensor. Rules are carried out as written or refused; one scheme for the whole
 * checkpoint goes wherever it can. */
#include "checkpoint/convert.h"

#include "checkpoint/compressed.h"
#include "checkpoint/roles.h"
#include "checkpoint/stream.h"
#include "export/check.h"
#include "formats/message.h"
#include "models/compiled.h"

constexpr int SMALLEST_GROUP = 32; /* that runtimes have kernels for */

// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name
#define EACH_WEIGHT(weight, conversion)                                                     \
    for (qd_weight **each = (conversion)->checkpoint.weights, *weight;                      \
         each < (conversion)->checkpoint.weights + (conversion)->checkpoint.weight_count && \
         (weight = *each);                                                                  \
         each++)
// NOLINTEND(bugprone-macro-parentheses)

qd_code qd_weight_plan(const qd_conversion *conversion, const qd_weight *weight, qd_plan *plan) {
    qd_scheme scheme = weight->scheme ? *weight->scheme : (qd_scheme){};
    if (!scheme.scale_dtype)
        scheme.scale_dtype = weight->dtype;
    /* Rows that fill their last word are packed as the kernels do it; others are packed afterwards. */
    const bool is_packed = !conversion->is_compressed_tensors || weight->shape.dims[1] % 8 == 0;
    const qd_job job = {.direction = QD_QUANTIZE,
                        .dtype = weight->dtype,
                        .shape = weight->shape,
                        .params = weight->params,
                        .scheme = weight->scheme ? &scheme : nullptr,
                        .profile = conversion->profile,
                        .packed = is_packed,
                        .nan_is_zero = conversion->nan_is_zero,
                        .measure = true};
    return qd_plan_init(plan, &job, conversion->error);
}

static void leave_alone(qd_weight *weight, const char *reason) {
    weight->scheme = nullptr;
    weight->params = nullptr;
    weight->form = nullptr;
    weight->reason = reason;
    weight->output_bytes = qd_weight_bytes(weight);
}

/* Checks that the tensor can be quantized as was chosen, and works out its size. */
static qd_code try_weight(qd_conversion *conversion, qd_weight *weight) {
    qd_plan plan;
    QD_TRY(qd_weight_plan(conversion, weight, &plan));
    const qd_params *params = &plan.params;
    if (!conversion->is_compressed_tensors) {
        weight->output_bytes = qd_dtype_bytes(plan.output_dtype, plan.count) +
                               qd_dtype_bytes(qd_stored_scale_dtype(weight, &plan), params->count) +
                               qd_dtype_bytes(params->storage.dtype, params->count);
        return QD_OK;
    }
    QD_TRY(qd_compressed_form(conversion, weight, &plan, &weight->form));
    qd_tensor parts[QD_MOST_PARTS];
    weight->output_bytes = 0;
    for (size_t count = qd_compressed_parts(weight, parts); count > 0; count--)
        weight->output_bytes += qd_tensor_bytes(&parts[count - 1]);
    return QD_OK;
}

static const char *reason_in_itself(const qd_weight *weight) {
    if (!qd_traits(weight->dtype)->is_real)
        return "not of a real dtype";
    return qd_shape_count(&weight->shape) == 0 ? "empty" : nullptr;
}

static const char *reason_by_default(const qd_conversion *conversion, const qd_weight *weight,
                                     bool has_torch_names) {
    if (reason_in_itself(weight))
        return reason_in_itself(weight);
    if (weight->shape.rank != 2)
        return weight->shape.rank < 2 ? "not a matrix" : "more than two dimensions";
    if (weight->role && (weight->role != &qd_conv1d || conversion->is_compressed_tensors))
        return weight->role->reason;
    const bool is_weight = conversion->is_compressed_tensors
                               ? qd_ends_with(weight->name, ".weight")
                               : !has_torch_names || strstr(weight->name, "weight");
    return is_weight ? nullptr : "not a layer's weight";
}

/* vLLM runs a fused set as one layer, so where one of it is left alone, all are. */
static void leave_broken_sets(qd_conversion *conversion) {
    static const char reason[] = "vLLM fuses it with a weight that is left alone";
    for (int pass = 0; pass < 2; pass++)
        EACH_WEIGHT(weight, conversion) {
            qd_weight *leader = qd_fused_leader(&conversion->checkpoint, weight);
            if (leader && !leader->form != !weight->form)
                leave_alone(leader->form ? leader : weight, reason);
        }
}

/* Gives the scheme to each tensor that can take it, and adds up the output. */
static qd_code spread_scheme(qd_conversion *conversion, size_t *bytes) {
    bool has_torch_names = false;
    EACH_WEIGHT(weight, conversion) {
        has_torch_names |= qd_ends_with(weight->name, ".weight");
    }
    const char *refusal = "";
    EACH_WEIGHT(weight, conversion) {
        leave_alone(weight, reason_by_default(conversion, weight, has_torch_names));
        if (weight->reason)
            continue;
        weight->scheme = conversion->scheme;
        const qd_code code = try_weight(conversion, weight);
        if (code == QD_OK)
            continue;
        if (code != QD_INVALID_ARGUMENT)
            return code;
        if (strcmp(refusal, conversion->error->message) != 0 &&
            !(refusal = qd_strdup(conversion->arena, conversion->error->message)))
            return qd_no_room(conversion->arena, conversion->error);
        leave_alone(weight, refusal);
    }
    if (conversion->is_compressed_tensors)
        leave_broken_sets(conversion);
    *bytes = 0;
    EACH_WEIGHT(weight, conversion) {
        *bytes += weight->output_bytes;
    }
    return QD_OK;
}

/* compressed-tensors has no short last group. Halving the groups lets more weights in, and is done as far as
 * it makes the output smaller. All keep one size, since not every loader can mix them. */
static qd_code choose_by_scheme(qd_conversion *conversion) {
    int64_t *size = &conversion->scheme->block_size, best = *size;
    size_t least, bytes;
    QD_TRY(spread_scheme(conversion, &least));
    if (!conversion->is_compressed_tensors)
        return QD_OK;
    while (*size % 2 == 0 && *size / 2 >= SMALLEST_GROUP) {
        *size /= 2;
        QD_TRY(spread_scheme(conversion, &bytes));
        if (bytes < least) {
            least = bytes;
            best = *size;
        }
    }
    *size = best;
    return spread_scheme(conversion, &bytes);
}

static qd_code note_dead_rules(const qd_conversion *conversion, qd_arena *scratch, qd_faults *faults) {
    Quantd__V1__CheckModelRequest request = QUANTD__V1__CHECK_MODEL_REQUEST__INIT;
    Quantd__V1__CheckModelResponse reply = QUANTD__V1__CHECK_MODEL_RESPONSE__INIT;
    request.tensors =
        qd_messages_new(&quantd__v1__tensor_info__descriptor, conversion->checkpoint.weight_count, scratch);
    if (!request.tensors)
        return qd_no_room(scratch, conversion->error);
    EACH_WEIGHT(weight, conversion) {
        request.tensors[request.n_tensors++]->name = (char *)weight->name;
    }
    const qd_code code = qd_model_check(conversion->rules, &request, scratch, &reply, conversion->error);
    if (code != QD_OK) {
        conversion->error->details = nullptr; /* they lie in the scratch arena */
        return code;
    }
    for (size_t index = 0; index < reply.n_problems; index++) {
        const Quantd__V1__Problem *problem = reply.problems[index];
        if (strcmp(problem->kind, "dead_entry") != 0)
            continue;
        qd_buffer *line = qd_faults_add(faults);
        if (problem->has_entry_case)
            qd_buffer_printf(line, "entries[%d]: %s", problem->entry, problem->message);
        else
            qd_buffer_printf(line, "\"%s\": %s", problem->tensor, problem->message);
    }
    return QD_OK;
}

/* A loader holds scales in the model's dtype, so codes are computed with what it will have. */
static qd_code round_given_scales(const qd_conversion *conversion, qd_weight *weight) {
    const qd_params *given = weight->params;
    qd_params *rounded = QD_NEW(conversion->arena, qd_params, 1);
    void *scales = qd_alloc(conversion->arena, qd_dtype_bytes(weight->dtype, given->count));
    if (!rounded || !scales)
        return qd_no_room(conversion->arena, conversion->error);
    *rounded = *given;
    rounded->scales = (qd_array){weight->dtype, scales};
    weight->params = rounded;
    return qd_convert(given->scales.dtype, given->scales.data, weight->dtype, scales, given->count,
                      conversion->error);
}

static qd_code follow_rule(qd_conversion *conversion, qd_matcher *matcher, qd_weight *weight) {
    qd_resolution says;
    QD_TRY(qd_resolve_name(conversion->rules, weight->name, matcher, &says, conversion->error));
    weight->entry = says.entry;
    leave_alone(weight, !says.found ? "no rule names it"
                        : says.skip ? "a rule skips it"
                                    : reason_in_itself(weight));
    if (weight->reason)
        return QD_OK;
    weight->scheme = says.scheme;
    weight->params = says.params;
    if (weight->params && conversion->is_compressed_tensors)
        QD_TRY(round_given_scales(conversion, weight));
    return try_weight(conversion, weight);
}

static qd_code choose_by_rules(qd_conversion *conversion) {
    qd_error *error = conversion->error;
    qd_faults faults = {.lines.arena = conversion->arena};
    qd_arena scratch = {};
    const qd_code checked = note_dead_rules(conversion, &scratch, &faults);
    qd_arena_close(&scratch);
    QD_TRY(checked);
    qd_matcher matcher = {.arena = conversion->arena};
    EACH_WEIGHT(weight, conversion) {
        const qd_code code = follow_rule(conversion, &matcher, weight);
        if (weight->entry == QD_NO_INDEX)
            QD_TRY_IN(code, error, "tensor \"%s\"", weight->name);
        QD_TRY(qd_faults_note(&faults, code, error, "entries", weight->entry, weight->name));
    }
    const bool has_forms = conversion->is_compressed_tensors && faults.count == 0;
    EACH_WEIGHT(weight, conversion) {
        const qd_weight *leader = has_forms ? qd_fused_leader(&conversion->checkpoint, weight) : nullptr;
        if (leader && leader->form != weight->form)
            qd_buffer_printf(qd_faults_add(&faults),
                             "vLLM fuses \"%s\" with \"%s\"; give both one scheme, or skip both",
                             weight->name, leader->name);
    }
    return qd_faults_finish(&faults, QD_INVALID_ARGUMENT, error, "the rules do not fit %s",
                            conversion->checkpoint.path);
}

/* Explains by the largest weight that is not left alone for its role, or else by the largest of all. */
static qd_code refuse_idle_run(const qd_conversion *conversion) {
    const qd_weight *example = nullptr;
    size_t most = 0;
    EACH_WEIGHT(weight, conversion) {
        if (qd_is_quantized(weight))
            return QD_OK;
        const bool is_layer = weight->shape.rank >= 2 && (!weight->role || weight->role == &qd_conv1d);
        const size_t rank = qd_weight_bytes(weight) + (is_layer ? SIZE_MAX / 2 : 0);
        if (rank >= most) {
            most = rank;
            example = weight;
        }
    }
    if (!example)
        return qd_invalid(conversion->error, "%s has no tensors", conversion->checkpoint.path);
    const bool is_the_format =
        conversion->is_compressed_tensors && conversion->scheme && most >= SIZE_MAX / 2;
    return qd_invalid(conversion->error, "nothing in %s would be quantized; \"%.200s\" is left alone: %s%s",
                      conversion->checkpoint.path, example->name, example->reason,
                      is_the_format ? "; try --format safetensors" : "");
}

/* Experts are most of a model, so they are not just left alone as a weight that does not fit is. */
static qd_code check_experts(const qd_conversion *conversion) {
    EACH_WEIGHT(weight, conversion) {
        if (weight->form && !weight->form->is_symmetric && strstr(weight->name, QD_EXPERTS))
            return qd_invalid(
                conversion->error,
                "\"%.200s\" is an expert's, and transformers loads those only without zero points; "
                "use symmetric i4 or i8, or f8E4M3FN",
                weight->name);
    }
    return QD_OK;
}

qd_code qd_conversion_choose(qd_conversion *conversion) {
    QD_TRY(qd_assign_roles(&conversion->checkpoint, conversion->arena, conversion->error));
    QD_TRY(conversion->rules ? choose_by_rules(conversion) : choose_by_scheme(conversion));
    QD_TRY(check_experts(conversion));
    return refuse_idle_run(conversion);
}
