/* Spares a plugin with CUDARETRY_FAILURE_LEAKS the creates that are bound to fail. Each failure is
 * remembered with how much memory was free. */
#ifndef HEADROOM_H
#define HEADROOM_H

#include "instance.h"

/* As instance_create, for a plugin with no key. If two failures have shown that too little is free,
 * and unless `insist` is set, it makes no call and gives the last failure again as `foreseen`. */
instance *headroom_create(plugin *maker, int device, bool insist, mishap *failure);

/* Around an allocation, which must not take what a create has just found free. */
void headroom_allocation_begins(int device);
void headroom_allocation_ended(int device);

#endif
