/* The program's reclaimers and listeners. */
#pragma once

#include "base/verdict.h"

/* Calls `visit` on each reclaimer in order, with no lock held, until it returns false, which is
 * then the result. Reclaimers may come and go meanwhile. */
bool hooks_each_reclaimer(bool (*visit)(const cudaretry_reclaimer *, void *), void *argument);
/* Each tells the listeners. The second then makes it this thread's latest verdict. */
void hooks_notify(report *out);
void report_publish(report *out);

void hooks_reset_after_fork(void);
