#include "cli/progress.h"

#include "cli/print.h"

#include <sys/ioctl.h>
#include <unistd.h>
#include <uv.h>

constexpr int REDRAW_NANOSECONDS = 100 * 1000 * 1000;
constexpr int BAR_WIDTH = 24;

void qd_progress_show(qd_progress *bar, size_t done, size_t total) {
    const uint64_t now = uv_hrtime();
    struct winsize window;
    if (bar->drawn && now - bar->drawn < REDRAW_NANOSECONDS && done < total)
        return;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || done == 0)
        return;
    bar->started = bar->drawn ? bar->started : now;
    bar->drawn = now;
    const double share = QD_MIN((double)done / (double)total, 1);
    const unsigned left = (unsigned)((double)(now - bar->started) / 1e9 * (1 - share) / share + 0.5);
    char cells[BAR_WIDTH + 1] = {}, line[160];
    memset(cells, '#', (size_t)(share * BAR_WIDTH));
    const int length = snprintf(line, sizeof line, "%3d%% [%-*s] %s of %s", (int)(share * 100), BAR_WIDTH,
                                cells, qd_size_text(done).text, qd_size_text(total).text);
    if (left)
        snprintf(line + length, sizeof line - (size_t)length, ", %u:%02u left", left / 60, left % 60);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : (int)sizeof line, line);
}

void qd_progress_clear(qd_progress *bar) {
    if (bar->drawn)
        fputs("\r\033[K", stderr);
    *bar = (qd_progress){};
}
