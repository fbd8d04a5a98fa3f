/* The commands on a daemon's calibrations. */
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/print.h"

qd_code qd_run_list_calibrations(qd_cli *cli) {
    Quantd__V1__ListCalibrationsResponse *all;
    QD_TRY(qd_ask_all_pages(cli, &all));
    if (qd_wants_json(cli))
        return qd_print_json(cli, all);
    if (all->n_calibrations == 0)
        return qd_say(cli, "There are no calibrations.");
    qd_table table = qd_table_new(cli, "NAME TENSORS BATCHES TIME");
    for (size_t index = 0; index < all->n_calibrations; index++)
        qd_table_fields(&table, all->calibrations[index], "name tensors batches time");
    return qd_table_print(cli, &table);
}

qd_code qd_run_show(qd_cli *cli) {
    Quantd__V1__GetCalibrationResponse *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    if (qd_wants_json(cli))
        return qd_print_json(cli, reply);
    if (reply->n_tensors == 0)
        return qd_say(cli, "%s has no tensors.", cli->operands[0]);
    qd_table table = qd_table_new(cli, "TENSOR COUNT MIN MAX ZEROS NONFINITE IGNORED CHANNELS");
    for (size_t index = 0; index < reply->n_tensors; index++) {
        const Quantd__V1__TensorSummary *tensor = reply->tensors[index];
        qd_table_fields(&table, tensor, "name count min max zeros nonfinite ignored");
        qd_buffer *channels = qd_table_cell(&table);
        if (tensor->channels)
            qd_buffer_printf(channels, "%zu", tensor->channels->n_min);
    }
    return qd_table_print(cli, &table);
}

static void add_solution(qd_table *table, const Quantd__V1__SolvedTensor *tensor) {
    const Quantd__V1__Params *params = tensor->params;
    qd_table_fields(table, tensor, "name min max");
    if (params && params->n_scales == 1) {
        qd_buffer_printf(qd_table_cell(table), "%.9g", params->scales[0]);
        qd_table_fields(table, params, "zero_points");
    } else {
        qd_buffer_printf(qd_table_cell(table), "(%zu)", params ? params->n_scales : 0);
        qd_table_cell(table);
    }
    qd_buffer_printf(qd_table_cell(table), "%.1f", tensor->sqnr_db);
    qd_buffer_printf(qd_table_cell(table), "%.2g%%", 100 * tensor->clipped_fraction);
    qd_table_fields(table, tensor, "nonfinite ignored");
}

qd_code qd_run_solve(qd_cli *cli) {
    Quantd__V1__SolveResponse *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    if (qd_wants_json(cli))
        return qd_print_json(cli, reply);
    qd_table table = qd_table_new(cli, "TENSOR MIN MAX SCALE ZERO_POINT SQNR_DB CLIPPED NONFINITE IGNORED");
    for (size_t index = 0; index < reply->n_tensors; index++)
        add_solution(&table, reply->tensors[index]);
    QD_TRY(qd_table_print(cli, &table));
    return qd_say(cli, "Solved %zu tensor%s with the profile %s%s%s.", reply->n_tensors,
                  qd_plural(reply->n_tensors), reply->profile, *reply->model ? ", into " : "", reply->model);
}

qd_code qd_run_report(qd_cli *cli) {
    Quantd__V1__GetReportResponse *page;
    QD_TRY(qd_ask(cli, nullptr, &page));
    return qd_output_bytes(cli, page->data.data, page->data.len, false);
}
