#include "window.hpp"

#include <QGridLayout>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QSettings>
#include <cstring>

#include "gpu_page.hpp"

static const char *const CHOICES_KEY = "gpu/choices";

// Starts a host with the choices that this application has saved in its own settings.
static gpuhost::Host start_host() {
    const QByteArray saved = QSettings().value(CHOICES_KEY).toString().toUtf8();
    gpuhost::Options options;
    options.own_settings = saved.constData();
    try {
        return gpuhost::Host("viewer", &options);
    } catch (const gpuhost::Error &error) {
        // The saved choices are damaged. They may have ruled out a driver, so no driver is loaded
        // until the user switches acceleration on again.
        qWarning("%s", error.what());
        options.own_settings = "enabled = false";
        return gpuhost::Host("viewer", &options);
    }
}

Window::Window()
    : image(PICTURE_WIDTH, PICTURE_HEIGHT, QImage::Format_RGB32),
      view(new QLabel),
      status(new QLabel),
      render_button(new QPushButton("Render")),
      cancel_button(new QPushButton("Cancel")),
      log_view(new QPlainTextEdit),
      log(GPUHOST_LOG_INFO,
          [this](gpuhost_log_level, const char *, const char *line) { post_log_line(line); }),
      host(start_host()),
      gpu_page(new GpuPage(host)),
      events(host.events(on_main_loop(&Window::take_events))) {
    set_up_widgets();
    connect(render_button, &QPushButton::clicked, this, [this] { start_render(); });
    connect(cancel_button, &QPushButton::clicked, this, [this] { cancel->now(); });
    take_events();
}

Window::~Window() {
    if (cancel) {
        cancel->now();
    }
}

void Window::set_up_widgets() {
    setWindowTitle("Mandelbrot viewer");
    view->setFixedSize(image.size());
    view->setStyleSheet("background: #202020");
    status->setTextFormat(Qt::PlainText);
    status->setWordWrap(true);
    status->setObjectName("status");
    render_button->setObjectName("render");
    cancel_button->setObjectName("cancel");
    cancel_button->setEnabled(false);
    log_view->setReadOnly(true);
    log_view->setMaximumBlockCount(1000);
    log_view->setFixedHeight(110);
    gpu_page->setMinimumWidth(320);

    auto layout = new QGridLayout(this);
    layout->addWidget(view, 0, 0, 1, 3);
    layout->addWidget(render_button, 1, 0);
    layout->addWidget(cancel_button, 1, 1);
    layout->addWidget(status, 1, 2);
    layout->addWidget(gpu_page, 0, 3, 2, 1);
    layout->addWidget(log_view, 2, 0, 1, 4);
    layout->setColumnStretch(2, 1);
}

gpuhost::Wake Window::on_main_loop(void (Window::*method)()) {
    auto call_method = [this, method] { (this->*method)(); };
    return [this, call_method] {
        // A queued call runs on the thread that owns this window.
        QMetaObject::invokeMethod(this, call_method, Qt::QueuedConnection);
    };
}

void Window::post_log_line(const char *line) {
    // The line is copied, since it is only valid during this call.
    auto append = [this, text = QString(line)] { log_view->appendPlainText(text); };
    QMetaObject::invokeMethod(this, append, Qt::QueuedConnection);
}

void Window::take_events() {
    // It does not matter which events have come, since the whole page is drawn from a new state.
    while (events.next()) {}
    const gpuhost::State state = host.state(/*waits=*/false);
    gpu_page->show_state(*state.get());

    QSettings settings;
    const QString choices(state->own_settings);
    if (settings.value(CHOICES_KEY).toString() != choices) {
        settings.setValue(CHOICES_KEY, choices);
    }
}

void Window::start_render() {
    image.fill(0xff202020);
    cancel = std::make_shared<gpuhost::Cancel>();
    top = 0;
    fell_back.clear();
    status->setText("Rendering...");
    render_button->setEnabled(false);
    cancel_button->setEnabled(true);
    start_band();
}

// Each band is a job of its own, so after a fault only that band is done again.
void Window::start_band() {
    gpuhost::Request request;
    request.stop = cancel->get();
    request.wait_ms = 10'000;

    // The lambdas may outlive the window, so they capture copies and never `this`.
    auto on_device = [first_row = top](gpuhost::Gpu gpu) { return band_on_device(gpu, first_row); };
    auto in_software = [first_row = top, stop = cancel] {
        return band_in_software(first_row, *stop);
    };
    band = host.run_async(request, on_device, in_software);
    band.when_done(on_main_loop(&Window::take_band));
}

void Window::take_band() {
    try {
        const gpuhost::Done<Pixels> done = band.wait();
        const Pixels &pixels = done.value;
        std::memcpy(image.scanLine(top), pixels.data(), pixels.size() * sizeof pixels[0]);
        view->setPixmap(QPixmap::fromImage(image));

        const gpuhost_error *reason = done.outcome->fell_back;
        if (reason && fell_back.isEmpty()) {
            fell_back = QString(" Fell back: %1.").arg(reason->message);
        }

        top += BAND_HEIGHT;
        if (top < PICTURE_HEIGHT) {
            start_band();
        } else {
            end_render(QString("Finished on %1.%2").arg(done.outcome->device, fell_back));
        }
    } catch (const gpuhost::Error &error) {
        const bool was_cancelled = error.status == GPUHOST_CANCELLED;
        end_render(was_cancelled ? "Cancelled." : error.what());
    }
}

void Window::end_render(const QString &summary) {
    status->setText(summary);
    render_button->setEnabled(true);
    cancel_button->setEnabled(false);
}
