# The R peers. Usage: Rscript peers.R <task> <folder of CSV tables> <most runs> <seconds>
# Prints four lines: the seconds of each run, the peak bytes, the estimates and their standard errors.
suppressMessages(library(survival))
arguments <- commandArgs(trailingOnly = TRUE)
read_table <- function(name) read.csv(file.path(arguments[2], paste0(name, ".csv")))
with_frailty <- function(term) reformulate(c(paste0("x", 1:10), term), "Surv(time, event)")
hazard <- function(estimate, covariance) list(estimate, sqrt(diag(as.matrix(covariance))))

# Each task reads its data, and returns the work to time.
tasks <- list(
  gamma_frailty = function() {
    rows <- read_table("rows")
    function() {
      fit <- coxph(with_frailty("frailty(cluster)"), rows)
      hazard(coef(fit), fit$var)
    }
  },
  lognormal_frailty = function() {
    suppressMessages(library(coxme))
    rows <- read_table("rows")
    function() {
      fit <- coxme(with_frailty("(1 | cluster)"), rows)
      hazard(fixef(fit), vcov(fit))
    }
  },
  centres = function() {
    suppressMessages(library(coxme))
    rows <- read_table("rows")
    function() {
      fit <- coxme(with_frailty(c("(1 | hospital)", "(1 | ward)", "(1 | surgeon)")), rows)
      hazard(fixef(fit), vcov(fit))
    }
  },
  split = function() {
    subjects <- read_table("subjects")
    visits <- read_table("visits")
    function() {
      rows <- tmerge(subjects[c("id", "x", "age")], subjects, id = id, died = event(time, event))
      rows <- tmerge(rows, visits, id = id, m1 = tdc(t, m1))
      span <- rows$tstop - rows$tstart
      list(c(nrow(rows), sum(rows$died), sum(span), sum(span * rows$m1), sum(rows$died * rows$m1)), NULL)
    }
  },
  changing_effect = function() {
    rows <- read_table("rows")
    function() {
      fit <- coxph(Surv(time, event) ~ x + age + tt(age), rows, tt = function(x, t, ...) x * log(t))
      hazard(coef(fit), vcov(fit))
    }
  },
  fine_gray = function() {
    rows <- read_table("rows")
    rows$event <- factor(rows$event, 0:2)
    function() {
      long <- finegray(Surv(time, event) ~ ., rows, etype = "1")
      terms <- reformulate(paste0("x", 1:5), "Surv(fgstart, fgstop, fgstatus)")
      fit <- coxph(terms, long, weights = fgwt, cluster = id)
      hazard(coef(fit), vcov(fit))
    }
  },
  states = function() {
    subjects <- read_table("subjects")
    new <- read_table("new")
    rows <- tmerge(subjects[c("id", "x", "age")], subjects, id = id, died = event(time, death), ill = event(onset))
    rows$to <- factor(rows$ill + 2 * rows$died, 0:2, c("none", "illness", "death"))
    function() {
      # Like ours, the errors are those of the model, and the probabilities come without any.
      fit <- coxph(Surv(tstart, tstop, to) ~ x + age, rows, id = id, ties = "efron", robust = FALSE)
      curves <- survfit(fit, new, se.fit = FALSE, stype = 1)
      list(aperm(curves$pstate[findInterval(c(730, 1825), curves$time), , , drop = FALSE], c(3, 1, 2)), NULL)
    }
  },
  examined = function() {
    suppressMessages(library(msm))
    subjects <- read_table("subjects")
    # Those who are alive at the end may be in any of the three grades.
    ends <- data.frame(id = subjects$id, t = subjects$exit, state = ifelse(as.logical(subjects$death), 3, 98))
    rows <- merge(rbind(read_table("visits"), ends), subjects[c("id", "x", "z")])
    rows <- transform(rows[order(rows$id, rows$t), ], state = state + 1)
    allowed <- rbind(c(0, 0.2, 0, 0.1), c(0.2, 0, 0.2, 0.1), c(0, 0, 0, 0.2), c(0, 0, 0, 0))
    function() {
      fit <- msm(state ~ t, subject = id, data = rows, qmatrix = allowed, covariates = ~ x + z, deathexact = 4,
                 censor = 99, censor.states = 1:3, control = list(fnscale = nrow(rows), maxit = 1000))
      hazard(fit$estimates[7:18], fit$covmat[7:18, 7:18])
    }
  },
  cox = function() {
    rows <- read_table("rows")
    function() {
      # The table's near-ties are already settled, so coxph is spared that work.
      fit <- coxph(Surv(start, stop, event) ~ x + age + m1, rows, timefix = FALSE)
      hazard(coef(fit), vcov(fit))
    }
  }
)

work <- tasks[[arguments[1]]]()
seconds <- c()
repeat {
  seconds <- c(seconds, system.time(answer <- work())[["elapsed"]])
  if (length(seconds) >= as.numeric(arguments[3]) || sum(seconds) >= as.numeric(arguments[4])) break
}
status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM: NaN kB"
peak <- 1024 * as.numeric(gsub("VmHWM:|kB|\\s", "", grep("VmHWM", status, value = TRUE)))
for (line in c(list(seconds, peak), answer)) cat(sprintf("%.17g", as.numeric(line)), "\n")
