#include "window.hpp"

#include <QGridLayout>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QSettings>
#include <cstring>

#include "gpu_page.hpp"

static const char *const CHOICES_KEY = "gpu/choices";

static gpuhost::Host start_host() {
    const QByteArray saved = QSettings().value(CHOICES_KEY).toString().toUtf8();
    gpuhost::Options options;
    options.own_settings = saved.constData();
    try {
        return gpuhost::Host("viewer", &options);
    } catch (const gpuhost::Error &error) {
        // The damaged choices may have ruled out a driver, so none is loaded until the user says so.
        qWarning("%s", error.what());
        options.own_settings = "enabled = false";
        return gpuhost::Host("viewer", &options);
    }
}

Window::Window()
    : image(PICTURE_WIDTH, PICTURE_HEIGHT, QImage::Format_RGB32), view(new QLabel), status(new QLabel),
      render_button(new QPushButton("Render")), cancel_button(new QPushButton("Cancel")), log_view(new QPlainTextEdit),
      log(GPUHOST_LOG_INFO,
          [this](gpuhost_log_level, const char *, const char *line) {
              auto append = [this, text = QString(line)] { log_view->appendPlainText(text); };
              QMetaObject::invokeMethod(this, append, Qt::QueuedConnection);
          }),
      host(start_host()), gpu_page(new GpuPage(host)), events(host.events(waking(&Window::take_events))) {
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

    connect(render_button, &QPushButton::clicked, this, [this] { start_render(); });
    connect(cancel_button, &QPushButton::clicked, this, [this] { cancel->now(); });
    take_events();
}

Window::~Window() {
    if (cancel) cancel->now();
}

gpuhost::Wake Window::waking(void (Window::*method)()) {
    return [this, method] { QMetaObject::invokeMethod(this, [this, method] { (this->*method)(); }, Qt::QueuedConnection); };
}

void Window::take_events() {
    while (events.next()) {}
    const gpuhost::State state = host.state(false);
    gpu_page->show_state(*state.get());
    QSettings settings;
    if (settings.value(CHOICES_KEY).toString() != state->own_settings) settings.setValue(CHOICES_KEY, QString(state->own_settings));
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
    auto on_device = [first_row = top](gpuhost::Gpu gpu) { return band_on_device(gpu, first_row); };
    auto in_software = [first_row = top, stop = cancel] { return band_in_software(first_row, *stop); };
    band = host.run_async(request, on_device, in_software);
    band.when_done(waking(&Window::take_band));
}

void Window::take_band() {
    try {
        const gpuhost::Done<Pixels> done = band.wait();
        std::memcpy(image.scanLine(top), done.value.data(), done.value.size() * sizeof done.value[0]);
        view->setPixmap(QPixmap::fromImage(image));
        if (done.outcome->fell_back && fell_back.isEmpty()) fell_back = QString(" Fell back: %1.").arg(done.outcome->fell_back->message);
        top += BAND_HEIGHT;
        if (top < PICTURE_HEIGHT) {
            start_band();
        } else {
            end_render(QString("Finished on %1.%2").arg(done.outcome->device, fell_back));
        }
    } catch (const gpuhost::Error &error) {
        end_render(error.status == GPUHOST_CANCELLED ? "Cancelled." : error.what());
    }
}

void Window::end_render(const QString &summary) {
    status->setText(summary);
    render_button->setEnabled(true);
    cancel_button->setEnabled(false);
}
