#include "server/reload.h"

#include "server/log.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

static qd_code check(const qd_reloader *self, qd_error *error) {
    if (!self->loaded)
        return error->code;
    if (!self->loaded->certificate != !self->http->access->certificate)
        return qd_invalid(error, "turning TLS on or off takes a restart");
    return self->exposed ? qd_access_check_exposure(&self->loaded->config, self->exposed, error) : QD_OK;
}

static void apply(qd_task *task) {
    qd_reloader *self = (qd_reloader *)task;
    qd_http *http = self->http;
    if (check(self, &self->error) == QD_OK) {
        qd_access_drop(http->access);
        http->access = self->loaded;
        const qd_config *config = &http->access->config;
        qd_log_configure((qd_log_level)config->log_level, (qd_log_format)config->log_format);
        qd_log(QD_INFO, "reloaded", {"tokens", .number = (double)http->access->tokens.count});
    } else {
        qd_access_drop(self->loaded);
        qd_hide_database_urls(&self->error);
        qd_log(QD_ERROR, "not reloaded; the settings stay as they were",
               {"cause", .text = self->error.message});
    }
    self->is_running = false;
    if (!http->is_draining)
        sd_notify(0, "READY=1");
    if (self->is_wanted_again)
        qd_reload(self);
}

/* On a worker, since it reads files. `access` is replaced only after it has ended. */
static void load(qd_task *task) {
    qd_reloader *self = (qd_reloader *)task;
    const qd_config *config = &self->http->access->config;
    self->loaded = nullptr;
    qd_access_load(config->argument_count, config->arguments, &self->loaded, &self->error);
    task->run = apply;
    qd_http_hand_back(self->http, task);
}

void qd_reload(qd_reloader *self) {
    self->is_wanted_again = self->is_running;
    if (self->is_running || self->http->is_draining)
        return;
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, uv_hrtime() / 1000);
    self->is_running = true;
    self->task.run = load;
    qd_workers_submit(self->http->workers, &self->task, true);
}
