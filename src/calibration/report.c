#include "calibration/report.h"

#include "calibration/solving.h"
#include "quant/solve.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unictype.h>
#include <unistr.h>

constexpr int BARS = 96;
constexpr int BAR_HEIGHT = 40;
constexpr int POOR_DB = 20; /* the error is a tenth of the signal */
constexpr int FAIR_DB = 30;

static const int widths[] = {4, 8, 16};

/* What is shown of one tensor. */
typedef struct {
    const char *name;
    const char *problem; /* why it has no solution, or null */
    int64_t count, nonfinite, ignored, zeros, scales;
    float min, max, chosen_min, chosen_max;
    double scale, sqnr_db, clipped_fraction, sqnr_db_at[QD_COUNT(widths)];
    int64_t zero_point;
    uint8_t bars[BARS];
} row;

typedef struct {
    const qd_goal *goal;
    qd_buffer rows;
} survey;

/* The chart spans the values and zero, as every range does. */
static double left_end(const row *tensor) {
    return QD_MIN(tensor->min, 0);
}

static double span(const row *tensor) {
    return QD_MAX(tensor->max, 0) - left_end(tensor);
}

/* Heights are logarithmic, so that a single outlier shows beside millions. */
static void measure_bars(const qd_distribution *distribution, row *tensor) {
    double counts[BARS], most = 0, left = (double)tensor->count;
    for (int bar = 0; bar < BARS; bar++) {
        const double edge = left_end(tensor) + span(tensor) * (bar + 1) / BARS;
        const double above = bar + 1 < BARS ? qd_distribution_above(distribution, (float)edge) : 0;
        counts[bar] = QD_MAX(left - above, 0);
        most = QD_MAX(most, counts[bar]);
        left = above;
    }
    for (int bar = 0; bar < BARS; bar++)
        tensor->bars[bar] =
            counts[bar] > 0 ? (uint8_t)(2 + (BAR_HEIGHT - 2) * log1p(counts[bar]) / log1p(most)) : 0;
}

static qd_code solve_row(const qd_solver *solver, const qd_goal *goal, row *tensor, qd_error *error) {
    qd_solution solution;
    QD_TRY(qd_solver_run(solver, goal, &solution, error));
    tensor->scales = solution.params.count;
    tensor->scale = solver->scales[0];
    tensor->zero_point = solver->zero_points[0];
    tensor->chosen_min = solution.min;
    tensor->chosen_max = solution.max;
    tensor->sqnr_db = solution.sqnr_db;
    tensor->clipped_fraction = solution.clipped_fraction;
    const qd_storage *own = &goal->scheme.storage;
    for (size_t index = 0; index < QD_COUNT(widths); index++) {
        qd_goal other = *goal;
        other.scheme.storage = qd_storage_integer(own->min < 0, widths[index]);
        solution.sqnr_db = tensor->sqnr_db;
        if (other.scheme.storage.dtype != own->dtype || widths[index] != own->bits)
            QD_TRY(qd_solver_run(solver, &other, &solution, error));
        tensor->sqnr_db_at[index] = solution.sqnr_db;
    }
    return QD_OK;
}

static qd_code survey_tensor(const void *argument, qd_visit *visit) {
    const survey *state = argument;
    const qd_summary *summary = &visit->summary;
    row *tensor = visit->result = QD_NEW(&visit->scratch, row, 1);
    if (!tensor)
        return qd_no_room(&visit->scratch, &visit->error);
    *tensor = (row){.name = visit->name,
                    .count = summary->count,
                    .nonfinite = summary->nonfinite,
                    .ignored = summary->ignored,
                    .zeros = summary->zeros,
                    .min = summary->min,
                    .max = summary->max};
    qd_solver solver;
    QD_TRY(qd_solver_init(&solver, summary, &visit->scratch, &visit->error));
    measure_bars(solver.distribution, tensor);
    if (solve_row(&solver, state->goal, tensor, &visit->error) != QD_OK) {
        tensor->sqnr_db = -INFINITY;
        tensor->problem = visit->error.message;
    }
    qd_solver_release(&solver, &visit->scratch);
    return QD_OK;
}

static qd_code keep_row(void *argument, qd_visit *visit) {
    qd_buffer *rows = &((survey *)argument)->rows;
    row *tensor = visit->result;
    if (tensor->problem) {
        tensor->problem = qd_strdup(rows->arena, tensor->problem);
        if (!tensor->problem)
            return qd_no_room(rows->arena, &visit->error);
    }
    qd_buffer_add(rows, tensor, sizeof *tensor);
    return QD_OK;
}

static int worst_first(const void *left, const void *right) {
    const row *one = left, *other = right;
    if (one->sqnr_db != other->sqnr_db)
        return one->sqnr_db < other->sqnr_db ? -1 : 1;
    return strcmp(one->name, other->name);
}

/* Characters that are unseen, or that reorder their neighbours, are spelled out. */
static void write_text(qd_buffer *page, const char *text) {
    for (const char *end = text + strlen(text); text < end;) {
        ucs4_t character;
        const size_t length = (size_t)u8_mbtouc(&character, (const uint8_t *)text, (size_t)(end - text));
        if (uc_is_cntrl(character) || uc_is_property_default_ignorable_code_point(character))
            qd_buffer_printf(page, "\\u%04x", (unsigned)character);
        else if (strchr("<>&\"'", *text))
            qd_buffer_printf(page, "&#%d;", *text);
        else
            qd_buffer_add(page, text, length);
        text += length;
    }
}

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2330;--paper:#fff;--faint:#5f6b7a;--line:#dfe3e8;--bar:#3566b0;"
    "--range:#dcebff;--poor:#b3261e;--fair:#8a5a00}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ee;--paper:#14181e;--faint:#9aa5b3;--line:#2c333d;"
    "--bar:#86b1f2;--range:#21354f;--poor:#ff8a80;--fair:#f0c060}}"
    "body{font:14px/1.4 system-ui,sans-serif;color:var(--ink);background:var(--paper);margin:24px auto;"
    "padding:0 16px;max-width:1240px;min-width:960px;font-variant-numeric:tabular-nums}"
    "h1{font-size:22px;margin:0}p{margin:6px "
    "0}small,.note{color:var(--faint)}small{display:block;font-size:12px}"
    "h1,.name{overflow-wrap:anywhere}.name{font:600 13px ui-monospace,monospace;white-space:pre-wrap;"
    "display:block;max-height:6em;overflow:auto}"
    "[role=row]{display:grid;grid-template-columns:minmax(0,1fr) 320px 200px 84px repeat(3,68px);gap:12px;"
    "align-items:center;padding:8px 0;border-bottom:1px solid var(--line)}"
    /* Rows that are out of sight are not laid out, which keeps thousands of them quick. */
    ".tensor{content-visibility:auto;contain-intrinsic-size:auto 60px}"
    ".head{position:sticky;top:0;z-index:1;background:var(--paper);font-weight:600}"
    "[role=row]>:nth-child(n+4){text-align:right}.problem{grid-column:3/-1}"
    ".poor,.problem{color:var(--poor)}.fair{color:var(--fair)}.ends{display:flex;justify-content:space-"
    "between}"
    "svg{display:block;width:100%;height:42px;overflow:visible}path{fill:var(--bar)}rect{fill:var(--range)}"
    ".edges{fill:none;stroke:var(--ink);vector-effect:non-scaling-stroke}";

static void write_goal(qd_buffer *page, const qd_goal *goal) {
    const qd_scheme *scheme = &goal->scheme;
    qd_buffer_printf(page, "%s%s%s", qd_storage_text(&scheme->storage).text,
                     scheme->symmetric ? ", symmetric" : "", scheme->narrow_range ? ", narrow range" : "");
    if (scheme->granularity == QD_PER_AXIS)
        qd_buffer_printf(page, ", along axis %d", scheme->axis);
    qd_buffer_printf(page, ", by %s", qd_range_method_name(goal->method));
    if (qd_takes_percentile(goal->method))
        qd_buffer_printf(page, " %.10g", goal->percentile);
    qd_buffer_printf(page, ", with the profile %s", qd_profile_name(goal->profile));
}

static void write_head(qd_buffer *page, const char *calibration, const qd_goal *goal, const row *rows,
                       size_t count) {
    size_t unsolved = 0, poor = 0;
    for (const row *tensor = rows; tensor < rows + count; tensor++) {
        unsolved += tensor->problem != nullptr;
        poor += !tensor->problem && tensor->sqnr_db < POOR_DB;
    }
    qd_buffer_text(page, "<!doctype html>\n<html lang=en><meta charset=utf-8>"
                         "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
                         "style-src 'unsafe-inline'\"><title>Calibration ");
    write_text(page, calibration);
    qd_buffer_printf(page, "</title>\n<style>%s</style>\n<h1>Calibration <bdi>", style);
    write_text(page, calibration);
    qd_buffer_printf(page, "</bdi></h1>\n<p>%zu tensor%s as ", count, count == 1 ? "" : "s");
    write_goal(page, goal);
    qd_buffer_printf(
        page,
        ". Below %d dB: %zu. Cannot be solved: %zu.\n"
        "<p class=note>Worst first, by the predicted ratio of signal to noise. The shaded band is "
        "the chosen range, and the bars are on a log scale.\n"
        "<div role=table><div role=row class=head><div role=columnheader>Tensor</div>"
        "<div role=columnheader>Values</div><div role=columnheader>Chosen range</div>"
        "<div role=columnheader>As %s</div>",
        POOR_DB, poor, unsolved, qd_storage_text(&goal->scheme.storage).text);
    for (size_t index = 0; index < QD_COUNT(widths); index++)
        qd_buffer_printf(page, "<div role=columnheader>%d bits</div>", widths[index]);
    qd_buffer_text(page, "</div>\n");
}

static void write_counts(qd_buffer *page, const row *tensor) {
    qd_buffer_text(page, "<div role=cell><bdi class=name>");
    write_text(page, tensor->name);
    qd_buffer_printf(page, "</bdi><small>%" PRId64 " value%s", tensor->count, tensor->count == 1 ? "" : "s");
    if (tensor->zeros)
        qd_buffer_printf(page, ", %.3g%% zeros", 100 * (double)tensor->zeros / (double)tensor->count);
    if (tensor->ignored)
        qd_buffer_printf(page, ", %" PRId64 " ignored", tensor->ignored);
    if (tensor->nonfinite)
        qd_buffer_printf(page, ", <b class=poor>%" PRId64 " non-finite</b>", tensor->nonfinite);
    qd_buffer_text(page, "</small></div>");
}

static void write_range(qd_buffer *page, const row *tensor) {
    const double from = QD_MAX((tensor->chosen_min - left_end(tensor)) / span(tensor), 0) * BARS;
    const double to = QD_MIN((tensor->chosen_max - left_end(tensor)) / span(tensor), 1) * BARS;
    qd_buffer_printf(page,
                     "<rect x=%.2f width=%.2f height=%d /><path class=edges d=\"M%.2f 0v%dM%.2f 0v%d\"/>",
                     from, to - from, BAR_HEIGHT, from, BAR_HEIGHT, to, BAR_HEIGHT);
}

static void write_chart(qd_buffer *page, const row *tensor) {
    if (span(tensor) == 0) {
        qd_buffer_printf(page, "<div role=cell class=note>%s</div>", tensor->count ? "only zeros" : "none");
        return;
    }
    qd_buffer_printf(page,
                     "<div role=cell><svg role=img aria-label=histogram viewBox=\"0 0 %d %d\" "
                     "preserveAspectRatio=none>",
                     BARS, BAR_HEIGHT);
    if (!tensor->problem)
        write_range(page, tensor);
    qd_buffer_printf(page, "<path d=\"M0 %d", BAR_HEIGHT);
    for (int bar = 0; bar < BARS; bar++)
        if (tensor->bars[bar] != (bar ? tensor->bars[bar - 1] : 0))
            qd_buffer_printf(page, "H%dV%d", bar, BAR_HEIGHT - tensor->bars[bar]);
    qd_buffer_printf(page,
                     "H%dV%dz\"/></svg><small class=ends><span>%.4g</span><span>%.4g</span></small></div>",
                     BARS, BAR_HEIGHT, left_end(tensor), QD_MAX(tensor->max, 0));
}

static void write_ratio(qd_buffer *page, double sqnr_db) {
    const char *grade = sqnr_db < POOR_DB ? " class=poor" : sqnr_db < FAIR_DB ? " class=fair" : "";
    if (sqnr_db == INFINITY)
        qd_buffer_text(page, "exact");
    else
        qd_buffer_printf(page, "<span%s>%.1f&nbsp;dB</span>", grade, fabs(sqnr_db) < 0.05 ? 0 : sqnr_db);
}

static void write_solution(qd_buffer *page, const row *tensor) {
    qd_buffer_printf(page, "<div role=cell>%.4g to %.4g<small>", tensor->chosen_min, tensor->chosen_max);
    if (tensor->scales > 1)
        qd_buffer_printf(page, "%" PRId64 " channels; ratios are rough", tensor->scales);
    else
        qd_buffer_printf(page, "scale %.4g, zero %" PRId64, tensor->scale, tensor->zero_point);
    if (tensor->clipped_fraction > 0)
        qd_buffer_printf(page, "<br>%.2g%% clipped", 100 * tensor->clipped_fraction);
    qd_buffer_text(page, "</small></div><div role=cell><b>");
    write_ratio(page, tensor->sqnr_db);
    qd_buffer_text(page, "</b></div>");
    for (size_t index = 0; index < QD_COUNT(widths); index++) {
        qd_buffer_text(page, "<div role=cell>");
        write_ratio(page, tensor->sqnr_db_at[index]);
        qd_buffer_text(page, "</div>");
    }
}

static void write_row(qd_buffer *page, const row *tensor) {
    qd_buffer_text(page, "<div role=row class=tensor>");
    write_counts(page, tensor);
    write_chart(page, tensor);
    if (tensor->problem) {
        qd_buffer_text(page, "<div role=cell class=problem>Cannot be solved: ");
        write_text(page, tensor->problem);
        qd_buffer_text(page, ".</div>");
    } else {
        write_solution(page, tensor);
    }
    qd_buffer_text(page, "</div>\n");
}

qd_code qd_report_write(const qd_reading *reading, const qd_goal *goal, qd_buffer *page, qd_error *error) {
    survey state = {goal, {.arena = page->arena}};
    QD_TRY(qd_summaries_visit(reading, &(qd_visitor){survey_tensor, keep_row, &state}, page->arena, error));
    QD_TRY(qd_buffer_finish(&state.rows, error));
    row *rows = (row *)state.rows.data;
    const size_t count = state.rows.size / sizeof *rows;
    qsort(rows, count, sizeof *rows, worst_first);
    write_head(page, reading->selection.calibration, goal, rows, count);
    for (size_t index = 0; index < count; index++) {
        QD_TRY(qd_arena_proceed(page->arena, error));
        write_row(page, &rows[index]);
    }
    qd_buffer_text(page, "</div></html>\n");
    return qd_buffer_finish(page, error);
}
